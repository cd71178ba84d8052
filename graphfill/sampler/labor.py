"""LABOR-0 (Balin and Catalyurek 2023), in its form with a fixed fan-out.

Each node draws one random number for the whole hop, and every destination takes the neighbours
with the smallest. A destination's sample is distributed as `sample_hop`'s, but destinations agree
on whom they take, so a batch has fewer nodes.

With weights, the number is exponential, and is divided by the edge's weight. The smallest are then
a weighted sample without replacement (Efraimidis and Spirakis 2006).
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import kernel
from graphfill.runtime.random import Key, draw
from graphfill.runtime.sparse import offsets
from graphfill.sampler.neighbors import sample_edges
from graphfill.sampler.weighted import fraction, interval
from graphfill.store.relation import Relation, Slices


def sample_labor(
    relation: Relation, nodes: np.ndarray, fanout: int, key: Key
) -> tuple[np.ndarray, np.ndarray]:
    """As `sample_hop`. It reads each whole list, and so is slower for each edge."""
    indptr, neighbors, _ = sample_labor_edges(relation, nodes, fanout, key)
    return indptr, neighbors


def sample_labor_edges(
    relation: Relation, nodes: np.ndarray, fanout: int, key: Key
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `sample_edges`."""
    if fanout <= 0:
        return sample_edges(relation, nodes, fanout, key)
    indptr = offsets(np.minimum(relation.degrees(nodes), fanout))
    weights = None if relation.cumulative_weights is None else relation.cumulative_weights_of(nodes)
    lists, starts, stops = relation.around(nodes)
    first_edge_ids, stable_ids = relation.indptr[nodes], relation.stable_ids
    return indptr, *_smallest(
        lists, starts, stops, weights, first_edge_ids, stable_ids, indptr, key
    )


@kernel
def _smallest(
    lists: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    weights: Slices | None,
    first_edge_ids: np.ndarray,
    stable_ids: np.ndarray,
    indptr: np.ndarray,
    key: Key,
) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours and edge ids. With weights they are in the order of their numbers, which is
    that of successive draws."""
    neighbors, edge_ids = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int64)
    priorities = np.empty(indptr[-1], np.uint64)
    for i in range(len(starts)):
        first, end, largest = indptr[i], indptr[i + 1], indptr[i]
        for offset, node in enumerate(lists[starts[i] : stops[i]]):
            priority = draw(key, stable_ids[np.uint32(node)])
            if weights is not None:
                weight = interval(weights[0], weights[1][i], weights[1][i] + offset)[1]
                exponential = abs(np.log(1 - fraction(priority)))
                # Floats that are not negative are ordered as their bits are.
                priority = np.float64(exponential / weight).view(np.uint64)
            filling = first + offset < end
            if filling or priority < priorities[largest]:
                slot = first + offset if filling else largest
                edge_ids[slot], priorities[slot] = offset, priority
                if first + offset + 1 >= end:
                    largest = first + np.argmax(priorities[first:end])
        if weights is not None and end - first < stops[i] - starts[i]:
            edge_ids[first:end] = edge_ids[first:end][np.argsort(priorities[first:end])]
        for slot in range(first, end):
            neighbors[slot] = lists[starts[i] + edge_ids[slot]]
            edge_ids[slot] += first_edge_ids[i]
    return neighbors, edge_ids
