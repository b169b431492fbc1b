"""Numba settings shared by all kernels."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# nogil lets the embedded engine's tasks, which are threads of one process, use every core.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call. It may not allocate, which spares it all reference counting."""
    return numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of arrays and numbers, and cache the machine code on disk.

    Arrays go in contiguous and read-only, as Arrow's are, so each kernel is compiled for one signature only.
    """
    compiled = numba.njit(cache=True, **_OPTIONS)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return compiled(*(_read_only(arg) if isinstance(arg, np.ndarray) else arg for arg in args))

    return call


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@inline
def at(array: np.ndarray, index: int) -> Any:
    """Index without the test for a negative position, which dominates a loop over bytes."""
    return array[np.uintp(index)]
