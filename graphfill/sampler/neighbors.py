"""Sampling one hop: some neighbours of each node."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, prefetch_item, row_kernel
from graphfill.runtime.random import Key
from graphfill.sampler import floyd
from graphfill.store.relation import MAX_NODES, Relation


def sample_hop(
    topology: Relation, nodes: np.ndarray, fanout: int, stream: Key
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `fanout` of each node's neighbours, as CSR. A fan-out of -1 takes all."""
    fanout = MAX_NODES if fanout < 0 else fanout
    indptr, lists = reused((len(nodes) + 1,), np.int64), reused((3, len(nodes)), np.int64)
    _look_up(topology.indptr, topology.starts, topology.stable_ids, nodes, fanout, indptr, lists)
    entries = floyd.choose(lists, indptr, fanout, stream)
    return indptr, topology.take(entries, reused(entries.shape, np.int32))


HopSampler = Callable[[Relation, np.ndarray, int, Key], tuple[np.ndarray, np.ndarray]]


@row_kernel
def _look_up(
    indptr: np.ndarray,
    addresses: np.ndarray,
    stable_ids: np.ndarray,
    nodes: np.ndarray,
    fanout: int,
    bounds: np.ndarray,
    lists: np.ndarray,
) -> None:
    """Fill `lists` as `floyd.choose` takes it, and `bounds` with the offsets of its choices."""
    bounds[0] = edges = 0
    for i in range(len(nodes)):
        coming = np.uint32(nodes[min(i + AHEAD, len(nodes) - 1)])
        prefetch_item(indptr, coming)
        prefetch_item(stable_ids, coming)
        node = np.uint64(nodes[i])
        degree = indptr[node + np.uint64(1)] - indptr[node]
        lists[0, i], lists[1, i], lists[2, i] = addresses[node], degree, stable_ids[node]
        edges += min(degree, fanout)
        bounds[i + 1] = edges
