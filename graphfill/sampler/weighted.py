"""Choosing entries of lists in proportion to their weights, by searching cumulative weights.

A list's entries are intervals side by side on a line, each as long as its weight. A uniform point
on the line picks one, at a cost of log(degree).
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import kernel, prefetch_item
from graphfill.runtime.random import Key, draw
from graphfill.sampler.floyd import take_short_lists
from graphfill.store.relation import Relation

LISTS_AHEAD = 8  # for prefetching


def choose(
    relation: Relation,
    nodes: np.ndarray,
    lists: np.ndarray,
    bounds: np.ndarray,
    fanout: int,
    key: Key,
) -> np.ndarray:
    """As `floyd.choose`, but each draw is in proportion to the weights of the entries not yet
    taken. A list that is longer than `fanout` has its entries in the order drawn."""
    addresses = reused((int(bounds[-1]),), np.int64)
    rows = take_short_lists(lists, bounds, fanout, addresses)
    if len(rows):
        cumulative = relation.cumulative_weights_of(nodes[rows])
        _without_replacement(*cumulative, lists, bounds, rows, fanout, key, addresses)
    return addresses


def importance_weights(
    relation: Relation, nodes: np.ndarray, indptr: np.ndarray, edge_ids: np.ndarray
) -> np.ndarray:
    """[edges] float32: what to multiply each sampled edge's message by, so that the plain mean of a
    node's messages estimates the weighted mean over all its neighbours, without bias.

    A node's factors average 1. If all its edges were taken, they are its weights over their mean.
    """
    if relation.cumulative_weights is None:
        return np.ones(len(edge_ids), np.float32)
    cumulative, starts, stops = relation.cumulative_weights_of(nodes)
    positions = edge_ids + np.repeat(starts - relation.indptr[nodes], np.diff(indptr))
    return _importance(cumulative, starts, stops, indptr, positions)


@kernel
def fraction(bits: Key) -> float:
    """A number from 0 up to 1, from the leading 53 bits."""
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@kernel
def search(cumulative: np.ndarray, start: int, stop: int, point: int) -> int:
    """The position, from `start` up to `stop`, of the entry whose interval holds the point."""
    left = stop - start
    while left > 1:  # without a branch, which would be mispredicted half the time
        start += (cumulative[np.uint64(start + left // 2 - 1)] <= point) * (left // 2)
        left -= left // 2
    return start


@kernel
def interval(cumulative: np.ndarray, start: int, position: int) -> tuple[int, int]:
    """Where an entry's interval begins, and its length. Its list begins at `start`."""
    low = cumulative[np.uint64(position - 1)] if position > start else 0
    return low, cumulative[np.uint64(position)] - low


@kernel
def _without_replacement(
    cumulative: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    lists: np.ndarray,
    bounds: np.ndarray,
    rows: np.ndarray,
    fanout: int,
    key: Key,
    addresses: np.ndarray,
) -> None:
    """Each chosen interval is cut out of the line. A point on the shortened line is moved past the
    cuts before it, which gives its position on the whole line."""
    cuts, lengths = np.empty(fanout, np.int64), np.empty(fanout, np.int64)
    for i, row in enumerate(rows):
        ahead = min(i + LISTS_AHEAD, len(rows) - 1)
        prefetch_item(cumulative, np.uint64(stops[ahead] - 1))
        prefetch_item(cumulative, np.uint64((starts[ahead] + stops[ahead]) // 2))
        start, stop = starts[i], stops[i]
        node_key, remaining = draw(key, lists[2, row]), cumulative[stop - 1]
        for slot in range(fanout):
            point, skipped = int(fraction(draw(node_key, slot)) * remaining), 0
            for earlier in range(slot):
                skipped += lengths[earlier] * (cuts[earlier] <= point)
            position = search(cumulative, start, stop, point + skipped)
            low, length = interval(cumulative, start, position)
            for earlier in range(slot):
                cuts[earlier] -= length * (cuts[earlier] > point)
            cuts[slot], lengths[slot] = low - skipped, length
            remaining -= length
            addresses[bounds[row] + slot] = lists[0, row] + position - start


@kernel
def _importance(
    cumulative: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    indptr: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    """Des Raj's estimator for ordered draws: each draw stands for all the weight that was left,
    and counts with its exact weight in every later draw."""
    factors = np.empty(len(positions), np.float32)
    for i in range(len(starts)):
        count, total = indptr[i + 1] - indptr[i], cumulative[stops[i] - 1] if stops[i] else 0
        remaining = total
        for slot in range(count):
            length = interval(cumulative, starts[i], positions[indptr[i] + slot])[1]
            if count == stops[i] - starts[i]:
                factors[indptr[i] + slot] = count * (length / total)
            else:
                factors[indptr[i] + slot] = remaining / total + (count - 1 - slot) * (
                    length / total
                )
            remaining -= length
    return factors
