"""Large arrays whose memory is used again. Faulting in fresh pages was a third of a step."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict, deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

SMALL = 1 << 17  # bytes; the allocator serves these well enough
GROWTH = 1.25  # between one size of buffer and the next
IDLE_BYTES = 1 << 30
LINE = 64

_idle: defaultdict[int, deque[np.ndarray]] = defaultdict(deque)


def reused(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """As `np.empty`. The memory goes back when the last view or tensor of it is gone."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALL:
        return np.empty(shape, dtype)
    grade = math.ceil(math.log(size + 1, GROWTH))
    for nearby in (grade, grade + 1):
        with suppress(IndexError):
            raw = _idle[nearby].pop()
            break
    else:
        nearby = grade
        raw = np.empty(int(GROWTH**grade) + LINE, np.uint8)
    # Through a memoryview, so that views keep this array alive and not just `raw`.
    lease = np.frombuffer(raw.data, np.uint8, size, -raw.ctypes.data % LINE)
    weakref.finalize(lease, _give_back, nearby, raw).atexit = False
    return lease.view(dtype).reshape(shape)


def release() -> None:
    _idle.clear()


def _give_back(grade: int, raw: np.ndarray) -> None:
    if sum(GROWTH**each * len(idle) for each, idle in list(_idle.items())) < IDLE_BYTES:
        _idle[grade].append(raw)
