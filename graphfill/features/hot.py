"""Which nodes a worker is likeliest to sample, and so should keep the rows of."""

from __future__ import annotations

import numpy as np

from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.jit import kernel
from graphfill.runtime.sparse import spans
from graphfill.store.stored import StoredGraph

# The weight of visits through remote nodes, which are taken to be in proportion to degree.
REMOTE_HOP_WEIGHT = 0.1
SURVEYED = 1 << 20  # nodes whose degrees stand for all
LEAST_GAIN = 1.1  # in the length of a window, for which hot rows are worth their copying


def hottest_nodes(graph: StoredGraph, memory: int, disk: int) -> np.ndarray:
    """The nodes of highest degree, whose rows are better kept than packed again and again.

    They take their bytes from the packs' `memory`, and each step's pack is smaller by their share
    of the edges. So many are kept as let the most steps into one window.
    """
    topology, row_bytes = graph.sampled, sum(graph.manifest.row_bytes())
    stride = -(-topology.nodes // SURVEYED)
    degrees = -np.sort(-topology.degrees(np.arange(0, topology.nodes, stride)))
    degrees, total = degrees[: int(memory / (row_bytes * stride))], degrees.sum()
    room = 1 - np.arange(1, len(degrees) + 1) * (row_bytes * stride / max(memory + disk, 1))
    gains = room / (1 - degrees.cumsum() / (total + 1))
    # With room for half of the rows, sweeps are few anyway.
    if 2 * (memory + disk) > row_bytes * topology.nodes or gains.max(initial=0) < LEAST_GAIN:
        return np.empty(0, np.int64)
    best = int(gains.argmax())
    hot = np.flatnonzero(np.diff(topology.indptr) >= degrees[best])
    return hot[np.argsort(-topology.degrees(hot))[: (best + 1) * stride]]


def hottest_remote_nodes(graph: StoredGraph, local: LocalFeatureStore) -> np.ndarray:
    """The nodes outside `local` that have edges, by falling expected number of visits.

    The estimate takes a first hop to start at each local node equally often, and later hops to
    follow each edge of a local node equally often.
    """
    indptr, nodes = graph.sampled.indptr, local.nodes
    mean_degree = indptr[-1] / graph.manifest.nodes
    visits = (np.diff(indptr) * (REMOTE_HOP_WEIGHT * len(nodes) / indptr[-1])).astype(np.float32)
    bounds = indptr[nodes.start : nodes.stop + 1] - local.lists.entries.start
    for start, stop in spans(bounds, graph.budget.chunk // 8):
        neighbors = local.lists.take(np.arange(bounds[start], bounds[stop]))
        _add_visits(bounds[start : stop + 1] - bounds[start], neighbors, 1 / mean_degree, visits)
    visits[nodes.start : nodes.stop] = 0
    return np.argsort(-visits)[: np.count_nonzero(visits)].astype(np.int32)


@kernel
def _add_visits(
    indptr: np.ndarray, neighbors: np.ndarray, per_edge: float, visits: np.ndarray
) -> None:
    for node in range(len(indptr) - 1):
        adjacent = neighbors[indptr[node] : indptr[node + 1]]
        expected = np.float32(per_edge + 1 / max(len(adjacent), 1))
        for neighbor in adjacent:
            visits[np.uint32(neighbor)] += expected
