"""Arrays mapped from scratch files, whose disk space can be given back a piece at a time."""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike


class _ScratchMap(mmap.mmap):
    """Its type tells `discard` that the file is graphfill's own, and has no name."""


def map_scratch(file: IO[bytes], dtype: DTypeLike) -> np.ndarray:
    """The whole file. The map keeps it alive once it is closed."""
    return np.frombuffer(_ScratchMap(file.fileno(), 0), dtype)


def discard(array: np.ndarray) -> None:
    """Free the disk under a slice of a scratch array, which must not be read again. Any other
    array is left as it is, and so is every array on a system that cannot punch holes in files."""
    scratch = _map_under(array)
    if scratch is None or not array.flags.c_contiguous or not hasattr(mmap, "MADV_REMOVE"):
        return
    start = array.ctypes.data - np.frombuffer(scratch, np.uint8).ctypes.data
    first, stop = -(-start // mmap.PAGESIZE), (start + array.nbytes) // mmap.PAGESIZE
    if first < stop:
        with suppress(OSError):
            scratch.madvise(mmap.MADV_REMOVE, first * mmap.PAGESIZE, (stop - first) * mmap.PAGESIZE)


def _map_under(array: np.ndarray) -> _ScratchMap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, _ScratchMap) else None
