"""The relation that samplers follow in a weighted or directed graph: each node's incoming edges.

A stored graph's `topology` has every edge in the lists of both its ends. This relation leaves out
the entries that go against an edge's direction or have no weight, and adds cumulative weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphfill.runtime.budget import Spill
from graphfill.runtime.jit import kernel
from graphfill.runtime.pool import Pool
from graphfill.runtime.sparse import offsets, spans
from graphfill.store.relation import Relation, whole

# The names of its stored arrays. A graph has only those that differ from its topology's.
INDPTR, NEIGHBORS, WEIGHTS = "incoming.indptr", "incoming.neighbors", "incoming.weights"
CUMULATIVE_WEIGHTS = "incoming.cumulative_weights"

# What a list's weights are scaled to add up to. Sums of whole numbers are exact, so the CPU and a
# GPU sample alike, and a float64 holds each of them.
TOTAL = 2.0**50


def incoming_edges(
    topology: Relation, weights: np.ndarray, directed: bool, weighted: bool, pool: Pool
) -> Relation:
    """`weights` has one for each entry of `topology`, which is 0 against an edge's direction.
    Unless `weighted`, they tell only that.

    If `directed`, a node to which no edge leads keeps all its neighbours, each with weight 1.
    """
    relation = replace(topology, weights=weights)
    if directed or not weights.all():
        relation = _without_zeros(topology, weights, directed, pool)
    if not weighted:
        return replace(relation, weights=None)
    assert relation.weights is not None
    cumulative, uniform = Spill(pool.budget), True
    chunks = _chunks(relation.indptr, pool, whole(relation.weights))
    for totals, chunk_is_uniform in pool.map(_accumulate, chunks):
        cumulative.append(totals)
        uniform &= chunk_is_uniform
    totals = cumulative.array(np.int64)
    return relation if uniform else replace(relation, cumulative_weights=totals)


def arrays_of(incoming: Relation, topology: Relation) -> dict[str, np.ndarray]:
    """What is stored of `incoming` beside `topology`, by name."""
    arrays = {CUMULATIVE_WEIGHTS: incoming.cumulative_weights}
    if incoming.indptr is not topology.indptr:
        arrays |= {
            INDPTR: incoming.indptr,
            NEIGHBORS: incoming.neighbors,
            WEIGHTS: incoming.weights,
        }
    return {name: whole(array) for name, array in arrays.items() if array is not None}


def _without_zeros(topology: Relation, weights: np.ndarray, directed: bool, pool: Pool) -> Relation:
    degrees, neighbors, positive = [], Spill(pool.budget), Spill(pool.budget)
    chunks = _chunks(topology.indptr, pool, topology.neighbors, weights)
    for kept in pool.map(_drop_zeros, ((*chunk, directed) for chunk in chunks)):
        degrees.append(kept[0])
        neighbors.append(kept[1])
        positive.append(kept[2])
    return Relation(
        offsets(np.concatenate(degrees)),
        neighbors.array(np.int32),
        topology.stable_ids,
        weights=positive.array(np.float32),
    )


def _chunks(
    indptr: np.ndarray, pool: Pool, *arrays: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """For each range of nodes: its CSR pointers from 0, and its entries in each array."""
    for start, stop in spans(indptr, pool.budget.chunk // 16):
        entries = slice(indptr[start], indptr[stop])
        yield indptr[start : stop + 1] - indptr[start], *(array[entries] for array in arrays)


def _drop_zeros(
    indptr: np.ndarray, neighbors: np.ndarray, weights: np.ndarray, directed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The degrees, neighbours and weights that are left."""
    if directed:
        has_no_incoming = np.diff(offsets(weights > 0)[indptr]) == 0
        weights = np.where(has_no_incoming.repeat(np.diff(indptr)), np.float32(1), weights)
    kept = weights > 0
    return np.diff(offsets(kept)[indptr]), neighbors[kept], weights[kept]


@kernel
def _accumulate(indptr: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, bool]:
    """The cumulative weights, and whether each list's weights are all equal."""
    cumulative, uniform = np.empty(len(weights), np.int64), True
    for node in range(len(indptr) - 1):
        start, stop = indptr[node], indptr[node + 1]
        total, running = 0.0, 0
        for edge in range(start, stop):
            total += weights[edge]
            uniform &= weights[edge] == weights[start]
        for edge in range(start, stop):
            running += max(1, round(weights[edge] / total * TOTAL))  # no edge is rounded away
            cumulative[edge] = running
    return cumulative, uniform
