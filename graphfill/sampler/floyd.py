"""Choosing entries of lists without repeats, by Floyd's method: every subset is equally likely.

For each `last` of a list's last `fanout` places, it draws a place up to `last`, and takes `last`
itself if the one drawn is already taken. Its two forms here choose alike.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import kernel
from graphfill.runtime.random import Key, below, draw

LANES = 64  # lists that are drawn for at once, in vector instructions
NARROW = 40  # up to this fan-out, comparing with each earlier choice is faster than a table


def choose(lists: np.ndarray, bounds: np.ndarray, fanout: int, stream: Key) -> np.ndarray:
    """The addresses of up to `fanout` entries of each list, in the runs that `bounds` gives.

    `lists` is [3, lists]: each one's address, its length, and its counter in the stream.
    """
    entries = reused((int(bounds[-1]),), np.int64)
    crowded = take_short_lists(lists, bounds, fanout, entries)
    form = _by_comparing if fanout <= NARROW else _by_table
    form(lists, bounds, crowded, fanout, stream, entries)
    return entries


@kernel
def take_short_lists(
    lists: np.ndarray, bounds: np.ndarray, fanout: int, entries: np.ndarray
) -> np.ndarray:
    """Returns the other lists."""
    crowded, count = np.empty(lists.shape[1], np.uint32), 0
    for row in range(len(crowded)):
        crowded[count] = row
        if lists[1, row] > fanout:
            count += 1
        else:
            at, start = np.uint64(bounds[row]), lists[0, row]
            for place in range(lists[1, row]):
                entries[at + np.uint64(place)] = start + place
    return crowded[:count]


@kernel
def _by_table(
    lists: np.ndarray,
    bounds: np.ndarray,
    rows: np.ndarray,
    fanout: int,
    stream: Key,
    entries: np.ndarray,
) -> None:
    taken_by = np.zeros(lists[1].max() if len(rows) else 0, np.uint32)
    for row in rows:
        start, first = lists[0, row], lists[1, row] - fanout
        own, chosen = draw(stream, lists[2, row]), entries[bounds[row] :]
        for turn in range(fanout):  # in a loop of their own, the draws vectorise
            chosen[turn] = below(draw(own, first + turn), first + turn + 1)
        for turn in range(fanout):
            drawn = np.uint64(chosen[turn])
            place = np.uint64(first + turn) if taken_by[drawn] == row + 1 else drawn
            taken_by[place] = row + 1
            chosen[turn] = start + np.int64(place)


@kernel
def _by_comparing(
    lists: np.ndarray,
    bounds: np.ndarray,
    rows: np.ndarray,
    fanout: int,
    stream: Key,
    entries: np.ndarray,
) -> None:
    streams, lasts = np.zeros(LANES, np.uint64), np.zeros(LANES, np.uint32)
    places = np.empty((fanout, LANES), np.uint32)
    for first in range(0, len(rows), LANES):
        group = rows[first : first + LANES]
        for lane, row in enumerate(group):
            streams[lane], lasts[lane] = lists[2, row], lists[1, row] - fanout
        for lane in range(LANES):
            streams[lane] = draw(stream, streams[lane])
        for turn in range(fanout):
            for lane in range(LANES):
                places[turn, lane] = below(draw(streams[lane], lasts[lane]), lasts[lane] + 1)
            for earlier in range(turn):
                for lane in range(LANES):
                    taken = places[earlier, lane] == places[turn, lane]
                    places[turn, lane] = lasts[lane] if taken else places[turn, lane]
            for lane in range(LANES):
                lasts[lane] += 1
        for lane, row in enumerate(group):
            at, start = np.uint64(bounds[row]), lists[0, row]
            for turn in range(fanout):
                entries[at + np.uint64(turn)] = start + places[turn, lane]
