"""Pairs of nodes that are linked, and pairs that are not."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import kernel
from graphfill.runtime.random import Key, below, draw
from graphfill.sampler.weighted import fraction, search
from graphfill.store.relation import Relation, Slices

NONE = -1
TRIES = 32


def sample_positives(
    relation: Relation, nodes: np.ndarray, allowed: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """For each node and its key, a neighbour for which `allowed` is true, or else `NONE`.

    It is drawn in proportion to the weights.
    """
    weights = None if relation.cumulative_weights is None else relation.cumulative_weights_of(nodes)
    return _positives(*relation.around(nodes), weights, allowed, keys)


def sample_negatives(
    relation: Relation, nodes: np.ndarray, candidates: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """For each node and its key, another node that is not its neighbour, or else `NONE`.

    The order of `candidates` must not depend on the partitioning.
    """
    return _negatives(*relation.around(nodes), relation.stable_ids, nodes, candidates, keys)


def are_linked(relation: Relation, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _are_linked(*relation.around(first), relation.stable_ids, second)


@kernel
def _are_linked(
    lists: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    stable_ids: np.ndarray,
    others: np.ndarray,
) -> np.ndarray:
    linked = np.empty(len(others), np.bool_)
    for i, other in enumerate(others):
        linked[i] = contains(lists[starts[i] : stops[i]], other, stable_ids)
    return linked


@kernel
def _positives(
    lists: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    weights: Slices | None,
    allowed: np.ndarray,
    keys: np.ndarray,
) -> np.ndarray:
    found = np.full(len(starts), NONE, np.int32)
    for i in range(len(starts)):
        neighbors = lists[starts[i] : stops[i]]
        for attempt in range(TRIES if len(neighbors) else 0):
            bits = draw(keys[i], attempt)
            if weights is None:
                other = neighbors[below(bits, len(neighbors))]
            else:
                cumulative, start, stop = weights[0], weights[1][i], weights[2][i]
                point = int(fraction(bits) * cumulative[stop - 1])
                other = neighbors[search(cumulative, start, stop, point) - start]
            if allowed[other]:
                found[i] = other
                break
    return found


@kernel
def _negatives(
    lists: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    stable_ids: np.ndarray,
    nodes: np.ndarray,
    candidates: np.ndarray,
    keys: np.ndarray,
) -> np.ndarray:
    found = np.full(len(nodes), NONE, np.int32)
    for i, node in enumerate(nodes):
        neighbors = lists[starts[i] : stops[i]]
        key: Key = keys[i]
        for attempt in range(TRIES):
            other = candidates[below(draw(key, attempt), len(candidates))]
            if other != node and not contains(neighbors, other, stable_ids):
                found[i] = other
                break
    return found


@kernel
def contains(neighbors: np.ndarray, node: int, stable_ids: np.ndarray) -> bool:
    """By binary search, since a neighbour list is in the order of stable ids."""
    low, high = 0, len(neighbors)
    while low < high:
        middle = (low + high) // 2
        if stable_ids[neighbors[middle]] < stable_ids[node]:
            low = middle + 1
        else:
            high = middle
    return low < len(neighbors) and neighbors[low] == node
