"""How graphfill compiles its kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL, so threads overlap."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def reducing_kernel(function: Function) -> Function:
    """A kernel whose floating-point sums may be reordered, which lets them vectorise."""
    flags = {"reassoc", "contract", "nsz"}
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)(function)
