"""EMDI gives every GPS fix its region and the air it was in, at that place and time."""

from typing import TYPE_CHECKING, Any

from emdi.errors import InputError

if TYPE_CHECKING:
    from emdi.api import View, compare, compare_maps, convert, enrich, fetch, inspect, limits, open

__version__ = "0.1.0"
__all__ = ["InputError", "View", "compare", "compare_maps", "convert", "enrich", "fetch", "inspect", "limits", "open"]


def __getattr__(name: str) -> Any:
    # The API loads on first use, so that `emdi --help` and `import emdi` stay quick.
    if name in __all__:
        from emdi import api

        return getattr(api, name)
    raise AttributeError(f"module 'emdi' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
