"""Cutting a graph into partitions of even size, across few edges.

METIS cuts a graph that fits in memory. A larger one is first shrunk by streaming passes that merge
nodes into clusters, as by Akhremtsev, Sanders and Schulz (2015). The cut is then carried back and
refined level by level. Only arrays with an entry for each node are ever held whole.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfill.runtime.pool import Pool
from graphfill.runtime.sparse import offsets
from graphfill.store.partition.coarsen import contract, find_clusters
from graphfill.store.partition.level import Level
from graphfill.store.partition.refine import TOLERANCE, crossings, loads_of, pack, refine
from graphfill.store.relation import Relation

METIS_BYTES = 70  # for each arc, and twice that for each node
METIS_ARCS = 1 << 23  # past this, METIS takes many times as long as streaming, for a like cut
LEAST_ARCS = 1 << 18  # however small the budget
CLUSTERS_PER_PART = 64  # at least, so that whole clusters can even out the partitions
TRIED_ARCS = 1 << 22  # a small graph is cut several times, until so many arcs have been seen
PIECES = (1, 4, 2, 8, 1, 3, 6, 1)  # for each partition, in each try
MOST_PIECES = 512


@dataclass(frozen=True)
class Cut:
    order: np.ndarray  # the nodes by partition, and within one by cluster
    bounds: list[int]  # partition p holds `order[bounds[p] : bounds[p + 1]]`
    edge_cut: float  # the share of edges whose ends lie in different partitions
    balance: float  # the largest partition over the mean, in nodes or edges, whichever is worse


def partition(topology: Relation, parts: int, pool: Pool) -> Cut:
    if parts == 1:
        return Cut(topology.by_stable_id, [0, topology.nodes], 0.0, 1.0)
    level = Level.of(topology, pool)
    owners, order = _cut(level, parts, pool)
    return Cut(
        order[np.argsort(owners[order].astype(np.uint16), kind="stable")],
        offsets(np.bincount(owners, minlength=parts)).tolist(),
        crossings(level, owners, pool) / max(1, 2 * topology.edges),
        float(loads_of(level, owners, parts).max()),
    )


def _cut(
    level: Level, parts: int, pool: Pool, clusters_per_part: float = CLUSTERS_PER_PART
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's partition, and an order of the nodes that keeps clusters together."""
    in_order = np.arange(level.nodes, dtype=np.int32)
    if level.nodes <= parts:
        return in_order, in_order
    room = np.clip(pool.budget.memory // 2 // METIS_BYTES, LEAST_ARCS, METIS_ARCS)
    if level.work <= room or clusters_per_part < 2:
        return _by_metis(level, parts, pool), in_order

    clusters = find_clusters(level, 1 / (parts * clusters_per_part), pool)
    coarse = contract(level, clusters, pool)
    stuck = coarse.work > 0.7 * level.work
    owners, order = _cut(coarse, parts, pool, clusters_per_part / (2 if stuck else 1))
    places = np.argsort(order).astype(np.int32)[clusters]
    order = np.argsort(places, kind="stable").astype(np.int32)
    return refine(level, owners[clusters], parts, pool), order


def _by_metis(level: Level, parts: int, pool: Pool) -> np.ndarray:
    """METIS's binding takes one weight a node, and so evens out only the sum of nodes and edges.
    Where some regions are far denser than others, it is better to cut more pieces than there are
    partitions, and give each partition dense ones and sparse ones."""

    def attempt(seed: int, pieces: int) -> np.ndarray:
        owners = _metis(level, pieces, seed)
        if pieces > parts:
            owners = np.unique(owners, return_inverse=True)[1].astype(np.int32)
            owners = pack(contract(level, owners, pool), parts, seed)[owners]
        return refine(level, owners, parts, pool)

    def cost(owners: np.ndarray) -> tuple[float, int]:
        return max(TOLERANCE, loads_of(level, owners, parts).max()), crossings(level, owners, pool)

    most = max(parts, min(level.nodes // 4, MOST_PIECES))
    counts = [parts * more for more in PIECES if parts * more <= most]
    tries = max(2, TRIED_ARCS // level.work)
    return min((attempt(seed, pieces) for seed, pieces in enumerate(counts[:tries])), key=cost)


def _metis(level: Level, parts: int, seed: int) -> np.ndarray:
    import pymetis

    weights = np.ceil(level.shares.sum(1) * (64 * level.nodes)).astype(np.int64)
    cut = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(level.indptr, level.neighbors.astype(np.int64)),
        vweights=weights,
        eweights=None if level.weights is None else level.weights.astype(np.int64),
        # Bisection copes with a few heavy nodes a partition, where the k-way method complains.
        recursive=bool(weights.max() * 4 * parts > weights.sum()),
        options=pymetis.Options(seed=seed),
    )
    return np.asarray(cut.vertex_part, np.int32)
