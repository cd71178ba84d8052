"""A pool of large buffers, since page faults on fresh memory can take a third of a step."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict, deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

SMALL = 1 << 17  # bytes; the allocator serves these well enough
GROWTH = 1.25  # between one size of buffer and the next
ALIGNMENT = 64  # bytes: a cache line

idle_limit = 1 << 30  # the most bytes that the pool keeps
_idle: defaultdict[int, deque[np.ndarray]] = defaultdict(deque)


def reused(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """As `np.empty`. The memory returns to the pool when the last view or tensor of it is gone."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALL:
        return np.empty(shape, dtype)
    size_class = math.ceil(math.log(size + 1, GROWTH))
    for taken_from in (size_class, size_class + 1):
        with suppress(IndexError):
            raw = _idle[taken_from].pop()
            break
    else:
        taken_from = size_class
        raw = np.empty(int(GROWTH**size_class) + ALIGNMENT, np.uint8)
    # Through a memoryview, so that views keep this array alive and not just `raw`.
    aligned = np.frombuffer(raw.data, np.uint8, size, -raw.ctypes.data % ALIGNMENT)
    weakref.finalize(aligned, _give_back, taken_from, raw).atexit = False
    return aligned.view(dtype).reshape(shape)


def release() -> None:
    _idle.clear()


def _give_back(size_class: int, raw: np.ndarray) -> None:
    if sum(GROWTH**each * len(idle) for each, idle in list(_idle.items())) < idle_limit:
        _idle[size_class].append(raw)
