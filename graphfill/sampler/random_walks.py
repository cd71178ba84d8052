"""Random walks from many nodes, which take each step together.

So thousands of cache misses are under way at once, and remote lists cost one call to each worker.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.runtime.random import HALF, LOW_HALF, below, draw
from graphfill.sampler.weighted import fraction, interval, search
from graphfill.store.relation import Relation

# Late steps say less about the start, so only one walk in two goes past step 4, and one in four
# past step 8.
STRIDE_OF_STEP = np.array([1] * 4 + [2] * 4 + [4] * 8)
WALKS_AHEAD = 16  # for prefetching their weights


def random_walks(
    relation: Relation, starts: np.ndarray, keys: np.ndarray, walks: int
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes reached, and how many walks take each step. Every start must have a neighbour.

    The nodes come as one [starts, walks that take it] for each step, end to end.
    """
    widths = -(-walks // STRIDE_OF_STEP)
    paths = reused((len(starts) * widths.sum(),), np.int32)
    addresses = reused((len(starts) * walks,), np.int64)
    current, points = starts.repeat(walks), _stratified_points(keys, walks)
    for step, reached in enumerate(np.split(paths, len(starts) * widths.cumsum()[:-1])):
        thinning = STRIDE_OF_STEP[step] // STRIDE_OF_STEP[max(step - 1, 0)]
        state = keys, walks, step, thinning, points, addresses
        if relation.cumulative_weights is None:
            _uniform_step(relation.indptr, relation.starts, current, *state)
        else:
            current = current.reshape(len(starts), -1)[:, ::thinning].ravel()
            cumulative, firsts, stops = relation.cumulative_weights_of(current)
            _weighted_step(cumulative, firsts, stops, relation.starts[current], *state)
        current = relation.take(addresses[: len(reached)], reached)
    return paths, widths


@kernel
def _stratified_points(keys: np.ndarray, walks: int) -> np.ndarray:
    """[starts, walks] points in [0, 1), in 32 bits of fixed point.

    Each walk is an unbiased random walk, but together they are stratified. The neighbours divide
    [0, 1) into intervals. A walk's point picks one, which is then stretched to [0, 1) for the next
    step. The points start evenly spread, so the walks divide almost exactly over the first hops.
    """
    points = np.empty((len(keys), walks), np.uint32)
    for row, key in enumerate(keys):
        shift = draw(key, 0) >> HALF  # so that every thinned subset of walks is unbiased too
        for walk in range(walks):
            point = (np.uint64(walk) << HALF | draw(key, walk + 1) >> HALF) // np.uint64(walks)
            points[row, walk] = point + shift
    return points


@kernel
def _uniform_step(
    indptr: np.ndarray,
    list_addresses: np.ndarray,
    current: np.ndarray,
    keys: np.ndarray,
    walks: int,
    step: int,
    thinning: int,
    points: np.ndarray,
    addresses: np.ndarray,
) -> None:
    """Set `addresses` to where in the lists the walks find their next nodes. One walk in
    `thinning` goes on, and its point moves to the front of its row."""
    stride, every = STRIDE_OF_STEP[step], np.uint64(thinning)
    width, last = -(-walks // stride), np.uint64(len(current) - 1)
    degrees = np.empty(width, np.uint32)
    for row, key in enumerate(keys):
        row_points, chosen = points[row], addresses[row * width :]
        first = np.uint64(row * (len(current) // len(keys)))
        for walk in range(np.uint64(width)):
            at = first + walk * every
            prefetch_item(indptr, np.uint32(current[min(at + np.uint64(AHEAD) * every, last)]))
            node = np.uint64(current[at])
            degrees[walk] = indptr[node + np.uint64(1)] - indptr[node]
            chosen[walk], row_points[walk] = list_addresses[node], row_points[walk * every]
        for walk in range(width):  # in a loop of their own, the draws vectorise
            degree = np.uint64(degrees[walk])
            jitter = below(draw(key, (step + 1) * walks + walk * stride), degree)
            stretched = row_points[walk] * degree + jitter
            row_points[walk] = stretched & LOW_HALF
            chosen[walk] += np.int64(stretched >> HALF)


@kernel
def _weighted_step(
    cumulative: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    list_addresses: np.ndarray,
    keys: np.ndarray,
    walks: int,
    step: int,
    thinning: int,
    points: np.ndarray,
    addresses: np.ndarray,
) -> None:
    """As `_uniform_step`. `starts`, `stops` and `list_addresses` are of the walks that go on."""
    stride, width = STRIDE_OF_STEP[step], len(starts) // len(keys)
    for row, key in enumerate(keys):
        for walk in range(width):
            i = row * width + walk
            ahead = min(i + WALKS_AHEAD, len(starts) - 1)
            prefetch_item(cumulative, np.uint64(stops[ahead] - 1))
            prefetch_item(cumulative, np.uint64((starts[ahead] + stops[ahead]) // 2))
            prefetch_item(cumulative, np.uint64(starts[ahead]))
            jitter = draw(key, (step + 1) * walks + walk * stride) >> HALF
            bits = np.uint64(points[row, walk * thinning]) << HALF | jitter
            point = fraction(bits) * cumulative[np.uint64(stops[i] - 1)]
            position = search(cumulative, starts[i], stops[i], int(point))
            low, length = interval(cumulative, starts[i], position)
            points[row, walk] = int((point - low) / length * 2.0**32)
            addresses[i] = list_addresses[i] + position - starts[i]
