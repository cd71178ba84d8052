"""Arrays mapped from files. A scratch file's disk space can be given back a piece at a time."""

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
    if (
        not isinstance(scratch, _ScratchMap)
        or not array.flags.c_contiguous
        or not hasattr(mmap, "MADV_REMOVE")
    ):
        return
    start = array.ctypes.data - np.frombuffer(scratch, np.uint8).ctypes.data
    first, stop = -(-start // mmap.PAGESIZE), (start + array.nbytes) // mmap.PAGESIZE
    if first < stop:
        with suppress(OSError):
            scratch.madvise(mmap.MADV_REMOVE, first * mmap.PAGESIZE, (stop - first) * mmap.PAGESIZE)


def advise_huge_pages(array: np.ndarray) -> None:
    """Linux then reads the file into huge pages, if its filesystem can and it is not cached yet."""
    if (mapped := _map_under(array)) is not None and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            mapped.madvise(mmap.MADV_HUGEPAGE)


def _map_under(array: np.ndarray) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None
