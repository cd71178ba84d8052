"""Shrinking a graph: clusters by label propagation, and the graph between them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphfill.runtime.budget import Spill
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import tracked
from graphfill.runtime.sparse import offsets, spans
from graphfill.store.partition.level import Level, NodeRange

SWEEPS = 8
CONVERGED = 0.02  # the fraction of nodes that may still move in the last sweep
SLOT_BITS = 6
# Clusters, their degrees, their neighbours end to end, and those edges' weights.
ClusterLists = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def find_clusters(level: Level, limit: float, pool: Pool) -> np.ndarray:
    """Each node's cluster, numbered from 0. None has much over the fraction `limit` of the
    nodes or of the edges."""
    labels = np.arange(level.nodes, dtype=np.int32)
    for sweep in tracked("clustering", range(SWEEPS), SWEEPS):
        before = labels
        state = pool.put(labels), pool.put(limit - level.totals(labels, level.nodes))
        calls = [
            (node_range, *state, pool.workers, sweep) for node_range in level.node_ranges(pool)
        ]
        labels, preferred = map(np.concatenate, zip(*pool.map(_sweep, calls)))
        del state, calls  # before the next sweep's are made
        if np.count_nonzero(labels != before) <= CONVERGED * level.nodes:
            break
    return _number(labels, preferred, level.node_weights, limit)


def contract(level: Level, clusters: np.ndarray, pool: Pool) -> Level:
    """Each chunk of nodes merges its lists by cluster, and then the chunks' are merged."""
    count = int(clusters.max()) + 1
    entries = pool.budget.chunk // 4
    shared = pool.put(clusters)
    ranges = spans(level.indptr, entries)
    calls = ((level.node_range(*span), shared, count) for span in ranges)
    contracted = tracked("merging clusters", pool.map(_contract_range, calls), len(ranges))
    row_clusters, sizes, neighbors, edge_weights = _gathered(contracted, pool)

    indptr = offsets(sizes)
    rows = np.argsort(row_clusters, kind="stable")
    firsts = offsets(np.bincount(row_clusters, minlength=count))
    numbers = np.arange(count, dtype=np.int32)
    chunks = (rows[firsts[a] : firsts[b]] for a, b in spans(offsets(sizes[rows])[firsts], entries))
    merged = (
        _merge(indptr, neighbors, edge_weights, chunk, row_clusters[chunk], numbers, count)
        for chunk in chunks
    )
    _, sizes, reached, connection = _gathered(merged, pool)
    return Level(
        offsets(sizes), reached, connection, level.totals(clusters, count), level.original_entries
    )


def _gathered(chunks: Iterable[ClusterLists], pool: Pool) -> list[np.ndarray]:
    spills = [Spill(pool.budget) for _ in range(4)]
    for chunk in chunks:
        for spill, array in zip(spills, chunk):
            spill.append(array)
    return [s.array(dtype) for s, dtype in zip(spills, [np.int32] * 3 + [np.float32])]


def _sweep(
    node_range: NodeRange, labels: np.ndarray, room: np.ndarray, workers: int, sweep: int
) -> tuple[np.ndarray, np.ndarray]:
    labels = labels.copy()
    preferred = _propagate(*node_range.arguments, labels, room.copy(), workers, sweep)
    return labels[node_range.first :][: len(preferred)], preferred


def _contract_range(node_range: NodeRange, clusters: np.ndarray, count: int) -> ClusterLists:
    range_clusters = clusters[node_range.first :][: len(node_range.node_weights)]
    rows = np.argsort(range_clusters)
    return _merge(
        node_range.indptr,
        node_range.neighbors,
        node_range.edge_weights,
        rows,
        range_clusters[rows],
        clusters,
        count,
    )


@kernel
def _propagate(
    first: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    edge_weights: np.ndarray | None,
    node_weights: np.ndarray,
    labels: np.ndarray,
    room: np.ndarray,
    workers: int,
    sweep: int,
) -> np.ndarray:
    """Move each node to the cluster with room that it has most edges to. Returns the one that each
    preferred, with room or without. The other workers are assumed to fill a cluster as fast."""
    preferred, max_degree = np.full(len(node_weights), -1, np.int32), 1
    for row in range(len(node_weights)):
        max_degree = max(max_degree, indptr[row + 1] - indptr[row])
    # A small hash table: one with an entry for each cluster would miss the processor's cache.
    keys = np.full(8 * max_degree + (1 << SLOT_BITS), -1, np.int32)
    connection = np.zeros(len(keys), np.float32)
    used = np.empty(max_degree + 1, np.uint32)
    last, salt = len(neighbors) - 1, np.uint32(sweep * 0x632BE5AB)

    for row in range(len(node_weights)):
        bits, count, current = SLOT_BITS, 0, labels[first + row]
        while 1 << bits < 4 * (indptr[row + 1] - indptr[row]):
            bits += 1
        for entry in range(indptr[row], indptr[row + 1]):
            prefetch_item(labels, np.uint32(neighbors[np.uint64(min(entry + AHEAD, last))]))
            label = labels[np.uint32(neighbors[np.uint64(entry)])]
            slot = np.uint32(np.uint32(label * 0x9E3779B1) >> np.uint32(32 - bits))
            while (keys[slot] != label) & (keys[slot] >= 0):
                slot = np.uint32((slot + 1) & ((1 << bits) - 1))
            used[count] = slot
            count += keys[slot] < 0
            keys[slot] = label
            connection[slot] += (
                np.float32(1) if edge_weights is None else edge_weights[np.uint64(entry)]
            )

        nodes, entries = node_weights[row, 0], node_weights[row, 1]
        best, best_score, preferred_score = current, 0.0, 0.0
        for slot in used[:count]:
            label = keys[slot]
            # All nodes break a tie alike, so that clusters form in fewer sweeps.
            score = connection[slot] + np.uint32((label ^ salt) * 0x85EBCA6B) * 2.0**-33
            keys[slot], connection[slot] = -1, 0
            if score > best_score:
                if score > preferred_score:
                    preferred[row], preferred_score = label, score
                if label == current or (room[label, 0] >= nodes and room[label, 1] >= entries):
                    best, best_score = label, score
        if best != current:
            labels[first + row] = best
            for side in range(2):
                room[current, side] += node_weights[row, side]
                room[best, side] -= node_weights[row, side] * workers
    return preferred


@kernel
def _number(
    labels: np.ndarray, preferred: np.ndarray, node_weights: np.ndarray, limit: float
) -> np.ndarray:
    """Number the clusters. Lone nodes, such as a hub's leaves, join others of like preference."""
    members, count = np.bincount(labels), 0
    numbers, joined = np.full((2, len(labels) + 1), -1, np.int32)
    clusters = np.empty_like(labels)
    filled = np.zeros(len(labels), np.float32)
    for node, label in enumerate(labels):
        table, key = (joined, preferred[node]) if members[label] == 1 else (numbers, label)
        size = max(node_weights[node, 0], node_weights[node, 1])
        if table[key] < 0 or (members[label] == 1 and filled[table[key]] + size > limit):
            table[key] = count
            count += 1
        clusters[node] = table[key]
        filled[table[key]] += size
    return clusters


@kernel
def _merge(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    edge_weights: np.ndarray | None,
    rows: np.ndarray,
    row_clusters: np.ndarray,
    clusters: np.ndarray,
    count: int,
) -> ClusterLists:
    """One list for each run of `rows` with the same cluster: the other clusters that it reaches."""
    most = 0
    for row in rows:
        most += indptr[row + 1] - indptr[row]
    reached = np.empty(most + 1, np.int32)
    connection = np.empty(most, np.float32)
    found, sizes = np.empty((2, len(rows)), np.int32)
    sums = np.zeros(count, np.float32)
    start = 0
    end = 0
    lists = 0
    for index, row in enumerate(rows):
        cluster = row_clusters[index]
        following = rows[min(index + 1, len(rows) - 1)]
        prefetch_item(neighbors, np.uint64(indptr[rows[min(index + 4, len(rows) - 1)]]))
        for neighbor in neighbors[indptr[following] : indptr[following + 1]]:
            prefetch_item(clusters, np.uint32(neighbor))
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            other = np.uint32(clusters[np.uint32(neighbors[entry])])
            reached[end] = other
            end += (sums[other] == 0) & (other != cluster)
            sums[other] += np.float32(1) if edge_weights is None else edge_weights[entry]
        if index + 1 == len(rows) or row_clusters[index + 1] != cluster:
            for entry in range(start, end):
                connection[entry], sums[reached[entry]] = sums[reached[entry]], 0
            found[lists], sizes[lists], sums[cluster] = cluster, end - start, 0
            start, lists = end, lists + 1
    return found[:lists], sizes[:lists], reached[:end], connection[:end]
