"""Tuning glibc's allocator: freed memory is kept between steps, and returned between stages."""

from __future__ import annotations

import ctypes
import platform
import time
from functools import cache

from graphfill.runtime import buffers

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -2, -3, -8  # from glibc's malloc.h
TRIM_INTERVAL = 2.0  # seconds. More often, faulting the pages in again would slow a small run.

_last_trim = time.monotonic()


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and every step then pays to fault them in anew."""
    buffers.idle_limit = 1 << 30
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(M_TOP_PAD, 64 << 20)


def keep_little_freed_memory() -> None:
    """For a graph that does not fit. glibc gives new threads new arenas, up to eight for each core,
    and each keeps what was freed in it: with a planner's threads, that doubles the memory."""
    buffers.idle_limit = 256 << 20
    if libc := _glibc():
        libc.mallopt(M_ARENA_MAX, 1)
        libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)


def return_freed_memory() -> None:
    """Each thread allocates from an arena of its own, so what training has freed is of no use to
    evaluation's threads. Without this, the peaks of the two would add up."""
    global _last_trim
    if time.monotonic() - _last_trim > TRIM_INTERVAL:
        buffers.release()
        if libc := _glibc():
            libc.malloc_trim(0)
        _last_trim = time.monotonic()


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
