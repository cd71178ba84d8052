"""Wild values among numbers: blank markers such as -999, and slips of the hand."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

LEAST_CELLS = 20  # fewer say too little about what is usual
FAR = 10  # times the range of the other values
FEW = 0.02  # of the cells
REPEATED = 0.1  # of the cells, that one value may take up and still be wild
MARKED = 1 / 3  # the same for sentinels, unless the other values are varied
VARIED = 10  # distinct values
NO_FENCES = (-math.inf, math.inf)


def fences(values: np.ndarray, is_sentinel: Callable[[float], bool]) -> tuple[float, float]:
    """The least and the greatest value that is not wild.

    A value is wild if a wide gap parts it from the rest. A heavy tail has no such gap. A
    sentinel, such as 999, needs a smaller gap, and may be in more of the cells.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < LEAST_CELLS or len(distinct) < 2:
        return NO_FENCES
    # Each end is judged without the other's wild values, which would widen the range.
    start, stop = 0, len(distinct)
    for _ in range(2):
        trimmed = np.quantile(values, FEW, method="lower") if not start else distinct[start]
        first = int(distinct.searchsorted(trimmed))
        stop = len(distinct) - _wild_count(distinct[first:], counts[first:], is_sentinel)
        start = _wild_count(-distinct[:stop][::-1], counts[:stop][::-1], is_sentinel, sign=-1)
    low, high = distinct[start], distinct[stop - 1]
    if low == high:
        return NO_FENCES
    reach = FAR * (high - low)
    below = (low - distinct[start - 1]) / 2 if start else reach
    above = (distinct[stop] - high) / 2 if stop < len(distinct) else reach
    return float(low - min(below, reach)), float(high + min(above, reach))


def _wild_count(
    ascending: np.ndarray, counts: np.ndarray, is_sentinel: Callable[[float], bool], sign: int = 1
) -> int:
    """How many of the greatest distinct values are wild. `sign` gives them their true sign."""
    if len(ascending) < 3:
        return 0
    gaps, ranges = np.diff(ascending)[1:], ascending[1:-1] - ascending[0]
    cells_beyond = counts[::-1].cumsum()[::-1][2:]
    fractions = cells_beyond / counts.sum()
    wild = (gaps > FAR * ranges) & ((fractions <= FEW) | (cells_beyond == 1))

    values, sentinels = (sign * ascending[-len(wild) :][::-1][:3]).tolist(), 0
    while sentinels < len(values) and is_sentinel(values[sentinels]):
        sentinels += 1
    varied = len(ascending) > VARIED
    for at in range(-sentinels, 0):
        if varied or fractions[at] <= MARKED:
            alone_below_zero = sign * ascending[at] < 0 <= sign * ascending[at - 1]
            wild[at] |= alone_below_zero or gaps[at] > FAR / 2 * ranges[at]
    if values[0] and varied and fractions[-1] <= REPEATED:
        wild[-1] |= gaps[-1] > FAR * ranges[-1]
    if not wild.any():
        return 0
    count = len(wild) - int(wild.argmax())
    return count + _wild_count(ascending[:-count], counts[:-count], is_sentinel, sign)
