"""Keep a tracker within Δ of a function of many stations' readings, on few messages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emdi.tracking.messages import Message
from emdi.tracking.mqtt import MqttLink
from emdi.tracking.network import Network
from emdi.tracking.nodes import Observer, Relay, Tracker

if TYPE_CHECKING:
    from emdi.tracking.api import Readings, Result, compare, read_series, track, track_many

__all__ = [
    "Message",
    "MqttLink",
    "Network",
    "Observer",
    "Readings",
    "Relay",
    "Result",
    "Tracker",
    "compare",
    "read_series",
    "track",
    "track_many",
]


def __getattr__(name: str) -> Any:
    # Replay loads on first use, so that a gateway needs nothing but NumPy.
    if name in __all__:
        return getattr(import_module("emdi.tracking.api"), name)
    raise AttributeError(f"module 'emdi.tracking' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
