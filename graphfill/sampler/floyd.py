"""Choosing entries of lists without replacement, by Floyd's method: every subset is equally likely.

To take k of n: for j from n − k to n − 1, draw t from 0 to j, and take t, or j if t is taken.
The two implementations here give the same sample.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import kernel
from graphfill.runtime.random import Key, below, draw

LANES = 64  # lists that are drawn for at once, in vector instructions
COMPARE_UP_TO = 40  # up to this fan-out, comparing with each earlier choice is faster than a table


def choose(lists: np.ndarray, bounds: np.ndarray, fanout: int, key: Key) -> np.ndarray:
    """The addresses of up to `fanout` entries of each list, with `bounds` as their CSR pointers.

    `lists` is [3, lists]: each one's address, its length, and its node's stable id.
    """
    addresses = reused((int(bounds[-1]),), np.int64)
    long_lists = take_short_lists(lists, bounds, fanout, addresses)
    form = _by_comparing if fanout <= COMPARE_UP_TO else _by_table
    form(lists, bounds, long_lists, fanout, key, addresses)
    return addresses


@kernel
def take_short_lists(
    lists: np.ndarray, bounds: np.ndarray, fanout: int, addresses: np.ndarray
) -> np.ndarray:
    """Take every entry of the lists that have at most `fanout`. Returns the other lists' rows."""
    long_lists, count = np.empty(lists.shape[1], np.uint32), 0
    for row in range(len(long_lists)):
        long_lists[count] = row
        if lists[1, row] > fanout:
            count += 1
        else:
            at, start = np.uint64(bounds[row]), lists[0, row]
            for offset in range(lists[1, row]):
                addresses[at + np.uint64(offset)] = start + offset
    return long_lists[:count]


@kernel
def _by_table(
    lists: np.ndarray,
    bounds: np.ndarray,
    rows: np.ndarray,
    fanout: int,
    key: Key,
    addresses: np.ndarray,
) -> None:
    # It holds the last row, plus 1, that took each offset, and so needs no clearing.
    taken_by = np.zeros(lists[1].max() if len(rows) else 0, np.uint32)
    for row in rows:
        start, first = lists[0, row], lists[1, row] - fanout
        node_key, chosen = draw(key, lists[2, row]), addresses[bounds[row] :]
        for slot in range(fanout):  # in a loop of their own, the draws vectorise
            chosen[slot] = below(draw(node_key, first + slot), first + slot + 1)
        for slot in range(fanout):
            drawn = np.uint64(chosen[slot])
            offset = np.uint64(first + slot) if taken_by[drawn] == row + 1 else drawn
            taken_by[offset] = row + 1
            chosen[slot] = start + np.int64(offset)


@kernel
def _by_comparing(
    lists: np.ndarray,
    bounds: np.ndarray,
    rows: np.ndarray,
    fanout: int,
    key: Key,
    addresses: np.ndarray,
) -> None:
    keys, lasts = np.zeros(LANES, np.uint64), np.zeros(LANES, np.uint32)
    offsets = np.empty((fanout, LANES), np.uint32)
    for first in range(0, len(rows), LANES):
        group = rows[first : first + LANES]
        for lane, row in enumerate(group):
            keys[lane], lasts[lane] = lists[2, row], lists[1, row] - fanout
        for lane in range(LANES):
            keys[lane] = draw(key, keys[lane])
        for slot in range(fanout):
            for lane in range(LANES):
                offsets[slot, lane] = below(draw(keys[lane], lasts[lane]), lasts[lane] + 1)
            for earlier in range(slot):
                for lane in range(LANES):
                    taken = offsets[earlier, lane] == offsets[slot, lane]
                    offsets[slot, lane] = lasts[lane] if taken else offsets[slot, lane]
            for lane in range(LANES):
                lasts[lane] += 1
        for lane, row in enumerate(group):
            at, start = np.uint64(bounds[row]), lists[0, row]
            for slot in range(fanout):
                addresses[at + np.uint64(slot)] = start + offsets[slot, lane]
