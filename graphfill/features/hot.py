"""Which of the other partitions' nodes a worker is likeliest to sample."""

from __future__ import annotations

import numpy as np

from graphfill.features.store import Shard
from graphfill.runtime.jit import kernel
from graphfill.runtime.sparse import spans
from graphfill.store.stored import StoredGraph

ONWARD = 0.1  # about how often a hop that has left the shard goes on to a given far edge


def likeliest_first(graph: StoredGraph, shard: Shard) -> np.ndarray:
    """The nodes outside the shard that have edges.

    A first hop leaves each own node alike, and later hops leave along each own edge alike.
    """
    indptr, own = graph.sampled.indptr, shard.nodes
    mean_degree = indptr[-1] / graph.manifest.nodes
    probabilities = (np.diff(indptr) * (ONWARD * len(own) / indptr[-1])).astype(np.float32)
    bounds = indptr[own.start : own.stop + 1] - shard.arcs.start
    for start, stop in spans(bounds, graph.budget.chunk // 8):
        lists = shard.entries(np.arange(bounds[start], bounds[stop]))
        _spread(bounds[start : stop + 1] - bounds[start], lists, 1 / mean_degree, probabilities)
    probabilities[own.start : own.stop] = 0
    return np.argsort(-probabilities)[: np.count_nonzero(probabilities)].astype(np.int32)


@kernel
def _spread(
    indptr: np.ndarray, neighbors: np.ndarray, each: float, probabilities: np.ndarray
) -> None:
    for node in range(len(indptr) - 1):
        around = neighbors[indptr[node] : indptr[node + 1]]
        share = np.float32(each + 1 / max(len(around), 1))
        for neighbor in around:
            probabilities[np.uint32(neighbor)] += share
