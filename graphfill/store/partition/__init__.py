"""Cutting a graph into partitions of even size, across few edges.

METIS cuts a graph that fits in memory. A larger one is first shrunk by streaming passes that merge
nodes into clusters, as by Akhremtsev, Sanders and Schulz (2015). The cut is then carried back and
refined level by level. Only arrays with a row for each node are ever held whole.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfill.runtime.pool import Pool
from graphfill.runtime.sparse import offsets
from graphfill.store.partition.coarsen import contract, find_clusters
from graphfill.store.partition.level import Level
from graphfill.store.partition.refine import TOLERANCE, cut_size, loads_of, pack, refine
from graphfill.store.relation import Relation

METIS_BYTES = 70  # for each entry of a neighbour list, and twice that for each node
METIS_ENTRIES = 1 << 23  # past this, METIS takes many times as long as streaming, for a similar cut
MIN_ENTRIES = 1 << 18  # however small the budget
CLUSTERS_PER_PART = 64  # at least, so that whole clusters can even out the partitions
TRIED_ENTRIES = 1 << 22  # a small graph is cut several times, until so many entries have been seen
OVERSPLITS = (1, 4, 2, 8, 1, 3, 6, 1)  # the pieces that METIS cuts for each partition, in each try
MAX_PIECES = 512


@dataclass(frozen=True)
class Partitioning:
    order: np.ndarray  # the nodes by partition, and within one by cluster
    bounds: list[int]  # partition p holds `order[bounds[p] : bounds[p + 1]]`
    edge_cut: float  # the fraction of edges whose ends lie in different partitions
    balance: float  # the largest partition over the mean, in nodes or edges, whichever is worse


def partition(topology: Relation, parts: int, pool: Pool) -> Partitioning:
    if parts == 1:
        return Partitioning(topology.by_stable_id, [0, topology.nodes], 0.0, 1.0)
    level = Level.of(topology, pool)
    assignment, order = _cut(level, parts, pool)
    return Partitioning(
        order[np.argsort(assignment[order].astype(np.uint16), kind="stable")],
        offsets(np.bincount(assignment, minlength=parts)).tolist(),
        cut_size(level, assignment, pool) / max(1, 2 * topology.edges),
        float(loads_of(level, assignment, parts).max()),
    )


def _cut(
    level: Level, parts: int, pool: Pool, clusters_per_part: float = CLUSTERS_PER_PART
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's partition, and an order of the nodes that keeps clusters together."""
    in_order = np.arange(level.nodes, dtype=np.int32)
    if level.nodes <= parts:
        return in_order, in_order
    room = np.clip(pool.budget.memory // 2 // METIS_BYTES, MIN_ENTRIES, METIS_ENTRIES)
    if level.work <= room or clusters_per_part < 2:
        return _by_metis(level, parts, pool), in_order

    clusters = find_clusters(level, 1 / (parts * clusters_per_part), pool)
    coarse = contract(level, clusters, pool)
    stuck = coarse.work > 0.7 * level.work
    assignment, order = _cut(coarse, parts, pool, clusters_per_part / (2 if stuck else 1))
    cluster_ranks = np.argsort(order).astype(np.int32)[clusters]
    order = np.argsort(cluster_ranks, kind="stable").astype(np.int32)
    return refine(level, assignment[clusters], parts, pool), order


def _by_metis(level: Level, parts: int, pool: Pool) -> np.ndarray:
    """METIS's binding takes one weight a node, and so evens out only the sum of nodes and edges.
    Where some regions are far denser than others, it is better to cut more pieces than there are
    partitions, and give each partition dense ones and sparse ones."""

    def attempt(seed: int, pieces: int) -> np.ndarray:
        assignment = _metis(level, pieces, seed)
        if pieces > parts:
            assignment = np.unique(assignment, return_inverse=True)[1].astype(np.int32)
            assignment = pack(contract(level, assignment, pool), parts, seed)[assignment]
        return refine(level, assignment, parts, pool)

    def cost(assignment: np.ndarray) -> tuple[float, int]:
        balance = max(TOLERANCE, loads_of(level, assignment, parts).max())
        return balance, cut_size(level, assignment, pool)

    most = max(parts, min(level.nodes // 4, MAX_PIECES))
    counts = [parts * more for more in OVERSPLITS if parts * more <= most]
    tries = max(2, TRIED_ENTRIES // level.work)
    return min((attempt(seed, pieces) for seed, pieces in enumerate(counts[:tries])), key=cost)


def _metis(level: Level, parts: int, seed: int) -> np.ndarray:
    import pymetis

    weights = np.ceil(level.node_weights.sum(1) * (64 * level.nodes)).astype(np.int64)
    cut = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(level.indptr, level.neighbors.astype(np.int64)),
        vweights=weights,
        eweights=None if level.edge_weights is None else level.edge_weights.astype(np.int64),
        # Bisection copes with a few heavy nodes a partition, where the k-way method complains.
        recursive=bool(weights.max() * 4 * parts > weights.sum()),
        options=pymetis.Options(seed=seed),
    )
    return np.asarray(cut.vertex_part, np.int32)
