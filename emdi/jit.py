"""Numba settings shared by all kernels."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# nogil lets the embedded engine's tasks, which are threads of one process, use every core.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "forceinline": True, "_nrt": False}


class _Cache(FunctionCache):
    """Loads machine code without first importing the whole compiler, which would add 0.4 s to every process."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call. It may not allocate, which spares it all reference counting."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of arrays and numbers, and cache the machine code on disk.

    Arrays go in contiguous and read-only, as Arrow's are, so each kernel is compiled for one signature only.
    The cache follows the kernel's own file: after changing a helper in another, run `make clean`.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = _Cache(function)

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
