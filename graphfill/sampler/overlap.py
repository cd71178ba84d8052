"""Features of a pair of nodes for link prediction: how much their neighbourhoods overlap."""

from __future__ import annotations

import numpy as np

from graphfill.ops.relabel import scratch_table
from graphfill.runtime.jit import kernel, reducing_kernel
from graphfill.sampler.pairs import contains
from graphfill.sampler.walks import BANDS
from graphfill.store.relation import Relation

OVERLAPS = 11
SEARCH_RATIO = 32  # past this ratio of degrees, searching the longer list beats reading it


def common_neighbors(relation: Relation, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[pairs, 3]: over the common neighbours, the sums of 1, of 1/√degree and of 1/degree.

    A node paired with itself, which stands for no pair, gets zeros.
    """
    lists, starts, stops = relation.neighbor_lists(np.concatenate([first, second]))
    with scratch_table(relation.nodes) as table:
        return _common(
            relation.indptr, lists, starts, stops, relation.stable_ids, first != second, table
        )


def weighted_contexts(
    relation: Relation, nodes: np.ndarray, visited: np.ndarray, visits: np.ndarray, walks: int
) -> tuple[np.ndarray, np.ndarray]:
    """Walk contexts as [nodes, 1 + K] entries and weights, each node itself first with weight 1."""
    ratio = relation.degrees(nodes)[:, None] / np.maximum(relation.degrees(visited), 1)
    weights = visits @ (1 / np.arange(1, BANDS + 1, dtype=np.float32)) * (np.sqrt(ratio) / walks)
    entries = np.concatenate([nodes[:, None], visited], axis=1, dtype=np.int32)
    return entries, np.concatenate([np.ones((len(nodes), 1)), weights], axis=1, dtype=np.float32)


def overlaps(
    relation: Relation, entries: np.ndarray, weights: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """[pairs, OVERLAPS] features of about unit size, for pairs given as `ends` [2, pairs] among
    the rows of `weighted_contexts`. They do not depend on which end is first."""
    first, second = entries[ends, 0]
    common = common_neighbors(relation, first, second).T
    products = np.empty(ends.shape[1], np.float32)
    low, high = np.sort([relation.degrees(first), relation.degrees(second)], axis=0)
    with scratch_table(relation.nodes) as table:
        _inner_products(entries, weights, ends[0], ends[1], table, products)
    features = [
        *(np.log1p(common * [[1], [4], [30]]) / 2),
        3 * common[0] / np.maximum(low + high - common[0], 1),
        3 * common[0] / np.maximum(low, 1),
        np.log1p(1000 * products) / 3,
        products > 0,
        np.log1p(low) / 2,
        np.log1p(high) / 2,
        low == 0,
        high == 0,
    ]
    return np.stack(features, axis=1, dtype=np.float32)


@reducing_kernel
def _common(
    indptr: np.ndarray,
    lists: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    stable_ids: np.ndarray,
    distinct: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    out = np.zeros((len(distinct), 3), np.float32)
    norms = table.view(np.float32)  # 1/√degree, at the shorter list's nodes
    for i in np.flatnonzero(distinct):
        short = lists[starts[i] : stops[i]]
        long = lists[starts[len(out) + i] : stops[len(out) + i]]
        if len(short) > len(long):
            short, long = long, short
        search = len(long) > SEARCH_RATIO * len(short)
        for node in short:
            if not search or contains(long, node, stable_ids):
                index = np.uint64(node)
                norms[index] = 1 / np.sqrt(np.float32(indptr[index + np.uint64(1)] - indptr[index]))
        count = roots = inverses = np.float32(0)
        for node in short if search else long:
            norm = norms[np.uint32(node)]
            count += np.float32(norm > 0)
            roots += norm
            inverses += norm * norm
        out[i] = count, roots, inverses
        for node in short:
            norms[np.uint32(node)] = 0
    return out


@kernel
def _inner_products(
    entries: np.ndarray,
    weights: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """The inner product of the two ends' weights over all nodes."""
    by_node = table.view(np.float32)
    for i in range(len(out)):
        for k, node in enumerate(entries[first[i]]):
            by_node[node] += weights[first[i], k]
        out[i] = 0
        for k, node in enumerate(entries[second[i]]):
            out[i] += by_node[node] * weights[second[i], k]
        for node in entries[first[i]]:
            by_node[node] = 0
