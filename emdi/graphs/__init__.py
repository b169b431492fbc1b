"""Live routes, green routes and community monitors, on graphs that are cut into parts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emdi.graphs.choices import Routes
    from emdi.graphs.community import Community
    from emdi.graphs.router import Router
    from emdi.graphs.watch import Watch

__all__ = ["Community", "Router", "Routes", "Watch"]
_MODULES = {"Community": "community", "Router": "router", "Routes": "choices", "Watch": "watch"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
