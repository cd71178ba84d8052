"""Random walks from many nodes, which take each step together.

So thousands of cache misses are under way at once, and far lists cost one call to each owner.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.runtime.random import HALF, LOW_HALF, below, draw
from graphfill.store.relation import Relation

# Far steps say less about the start, so only one walk in two goes past step 4, and one in four
# past step 8.
STRIDE_OF_STEP = np.array([1] * 4 + [2] * 4 + [4] * 8)


def walk(
    topology: Relation, starts: np.ndarray, streams: np.ndarray, walks: int
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes reached, and how many walks take each step. Every start must have a neighbour.

    The nodes come as one [starts, walks that take it] for each step, end to end.
    """
    widths = -(-walks // STRIDE_OF_STEP)
    trails = reused((len(starts) * widths.sum(),), np.int32)
    entries = reused((len(starts) * walks,), np.int64)
    here, points = starts.repeat(walks), _spread(streams, walks)
    for step, reached in enumerate(np.split(trails, len(starts) * widths.cumsum()[:-1])):
        _aim(topology.indptr, topology.starts, here, streams, walks, step, points, entries)
        here = topology.take(entries[: len(reached)], reached)
    return trails, widths


@kernel
def _spread(streams: np.ndarray, walks: int) -> np.ndarray:
    """[starts, walks] points in [0, 1), in 32 bits of fixed point.

    Each walk is a fair random walk, but together they are stratified. A walk's point picks a
    neighbour, and is then stretched over that neighbour's share. The points start evenly spread,
    so the walks divide almost exactly among the first few hops.
    """
    points = np.empty((len(streams), walks), np.uint32)
    for row, stream in enumerate(streams):
        shift = draw(stream, 0) >> HALF  # so that every thinned subset of walks is fair too
        for walk in range(walks):
            point = (np.uint64(walk) << HALF | draw(stream, walk + 1) >> HALF) // np.uint64(walks)
            points[row, walk] = point + shift
    return points


@kernel
def _aim(
    indptr: np.ndarray,
    addresses: np.ndarray,
    here: np.ndarray,
    streams: np.ndarray,
    walks: int,
    step: int,
    points: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Set `entries` to where in the lists the walks find their next nodes. The points of the walks
    that go on move to the front of their rows."""
    stride = STRIDE_OF_STEP[step]
    thinning = np.uint64(stride // STRIDE_OF_STEP[max(step - 1, 0)])
    width, last = -(-walks // stride), np.uint64(len(here) - 1)
    degrees = np.empty(width, np.uint32)
    for row, stream in enumerate(streams):
        own, aimed = points[row], entries[row * width :]
        first = np.uint64(row * (len(here) // len(streams)))
        for place in range(np.uint64(width)):
            at = first + place * thinning
            prefetch_item(indptr, np.uint32(here[min(at + np.uint64(AHEAD) * thinning, last)]))
            node = np.uint64(here[at])
            degrees[place] = indptr[node + np.uint64(1)] - indptr[node]
            aimed[place], own[place] = addresses[node], own[place * thinning]
        for place in range(width):  # in a loop of their own, the draws vectorise
            degree = np.uint64(degrees[place])
            jitter = below(draw(stream, (step + 1) * walks + place * stride), degree)
            stretched = own[place] * degree + jitter
            own[place] = stretched & LOW_HALF
            aimed[place] += np.int64(stretched >> HALF)
