"""Sampling one hop: some neighbours of each node, without replacement."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphfill.runtime.buffers import reused
from graphfill.runtime.jit import AHEAD, prefetch_item, row_kernel
from graphfill.runtime.random import Key
from graphfill.sampler import floyd, weighted
from graphfill.store.relation import MAX_NODES, Relation

HopSampler = Callable[[Relation, np.ndarray, int, Key], tuple[np.ndarray, np.ndarray]]


def sample_hop(
    relation: Relation, nodes: np.ndarray, fanout: int, key: Key
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `fanout` of each node's neighbours, as CSR. A fan-out of -1 takes all.

    If the relation has weights, each draw is in proportion to those of the edges not yet taken.
    """
    indptr, addresses = _choose(relation, nodes, fanout, key)
    return indptr, relation.take(addresses, reused(addresses.shape, np.int32))


def sample_edges(
    relation: Relation, nodes: np.ndarray, fanout: int, key: Key
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `sample_hop` gives, and the id of each sampled edge."""
    indptr, addresses = _choose(relation, nodes, fanout, key)
    neighbors = relation.take(addresses, reused(addresses.shape, np.int32))
    moved_by = relation.starts[nodes] - relation.indptr[nodes]
    return indptr, neighbors, addresses - moved_by.repeat(np.diff(indptr))


def _choose(
    relation: Relation, nodes: np.ndarray, fanout: int, key: Key
) -> tuple[np.ndarray, np.ndarray]:
    """CSR pointers, and the addresses of the chosen entries."""
    fanout = MAX_NODES if fanout < 0 else fanout
    indptr, lists = reused((len(nodes) + 1,), np.int64), reused((3, len(nodes)), np.int64)
    _look_up(relation.indptr, relation.starts, relation.stable_ids, nodes, fanout, indptr, lists)
    if relation.cumulative_weights is None:
        return indptr, floyd.choose(lists, indptr, fanout, key)
    return indptr, weighted.choose(relation, nodes, lists, indptr, fanout, key)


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
        upcoming = np.uint32(nodes[min(i + AHEAD, len(nodes) - 1)])
        prefetch_item(indptr, upcoming)
        prefetch_item(stable_ids, upcoming)
        node = np.uint64(nodes[i])
        degree = indptr[node + np.uint64(1)] - indptr[node]
        lists[0, i], lists[1, i], lists[2, i] = addresses[node], degree, stable_ids[node]
        edges += min(degree, fanout)
        bounds[i + 1] = edges
