"""Mobility patterns, mined region by region, and how many nodes that takes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emdi.patterns.api import mine, open
    from emdi.patterns.capacity import Simulation
    from emdi.patterns.planning import fewest_nodes, petri_net, simulate, sweep
    from emdi.patterns.result import Patterns

__all__ = ["Patterns", "Simulation", "fewest_nodes", "mine", "open", "petri_net", "simulate", "sweep"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the simulator starts without the readers and the engine.
    if name in __all__:
        module = "api" if name in ("Patterns", "mine", "open") else "planning"
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
