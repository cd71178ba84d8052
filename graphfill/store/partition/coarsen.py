"""Shrinking a graph: clusters by label propagation, and the graph between them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphfill.runtime.budget import Spill
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.runtime.pool import Pool
from graphfill.runtime.sparse import offsets, spans
from graphfill.store.partition.level import Level, Stretch

SWEEPS = 8
SETTLED = 0.02  # the share of nodes that may still move in the last sweep
SLOT_BITS = 6
FeatureStore = tuple[
    np.ndarray, np.ndarray, np.ndarray, np.ndarray
]  # clusters, sizes, neighbours, weights


def find_clusters(level: Level, limit: float, pool: Pool) -> np.ndarray:
    """Each node's cluster, numbered from 0. None has much over `limit` of the nodes or arcs."""
    labels = np.arange(level.nodes, dtype=np.int32)
    for sweep in range(SWEEPS):
        before = labels
        state = pool.share(labels), pool.share(limit - level.totals(labels, level.nodes))
        calls = [(stretch, *state, pool.workers, sweep) for stretch in level.stretches(pool)]
        labels, wishes = map(np.concatenate, zip(*pool.map(_sweep, calls)))
        if np.count_nonzero(labels != before) <= SETTLED * level.nodes:
            break
    return _number(labels, wishes, level.shares, limit)


def contract(level: Level, clusters: np.ndarray, pool: Pool) -> Level:
    """Each chunk of nodes merges its own lists by cluster, and then the chunks' are merged."""
    count = int(clusters.max()) + 1
    arcs = pool.budget.chunk // 4
    shared = pool.share(clusters)
    calls = ((level.stretch(*span), shared, count) for span in spans(level.indptr, arcs))
    owners, sizes, neighbors, weights = _gathered(pool.map(_contract_stretch, calls), pool)

    indptr = offsets(sizes)
    rows = np.argsort(owners, kind="stable")
    firsts = offsets(np.bincount(owners, minlength=count))
    numbers = np.arange(count, dtype=np.int32)
    chunks = (rows[firsts[a] : firsts[b]] for a, b in spans(offsets(sizes[rows])[firsts], arcs))
    merged = (
        _merge(indptr, neighbors, weights, chunk, owners[chunk], numbers, count) for chunk in chunks
    )
    _, sizes, reached, links = _gathered(merged, pool)
    return Level(offsets(sizes), reached, links, level.totals(clusters, count), level.real_arcs)


def _gathered(pieces: Iterable[FeatureStore], pool: Pool) -> list[np.ndarray]:
    spills = [Spill(pool.budget) for _ in range(4)]
    for piece in pieces:
        for spill, array in zip(spills, piece):
            spill.append(array)
    return [s.array(dtype) for s, dtype in zip(spills, [np.int32] * 3 + [np.float32])]


def _sweep(
    stretch: Stretch, labels: np.ndarray, room: np.ndarray, workers: int, sweep: int
) -> tuple[np.ndarray, np.ndarray]:
    labels = labels.copy()
    wishes = _propagate(*stretch.parts, labels, room.copy(), workers, sweep)
    return labels[stretch.first :][: len(wishes)], wishes


def _contract_stretch(stretch: Stretch, clusters: np.ndarray, count: int) -> FeatureStore:
    own = clusters[stretch.first :][: len(stretch.shares)]
    rows = np.argsort(own)
    return _merge(
        stretch.indptr, stretch.neighbors, stretch.weights, rows, own[rows], clusters, count
    )


@kernel
def _propagate(
    first: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray | None,
    shares: np.ndarray,
    labels: np.ndarray,
    room: np.ndarray,
    workers: int,
    sweep: int,
) -> np.ndarray:
    """Move each node to the cluster with room that it has most links to. Returns the one that each
    wished for, with room or without. The other workers are taken to fill a cluster as fast."""
    wishes, widest = np.full(len(shares), -1, np.int32), 1
    for row in range(len(shares)):
        widest = max(widest, indptr[row + 1] - indptr[row])
    # A small hash table: one with an entry for each cluster would miss the processor's cache.
    keys = np.full(8 * widest + (1 << SLOT_BITS), -1, np.int32)
    links = np.zeros(len(keys), np.float32)
    used = np.empty(widest + 1, np.uint32)
    last, salt = len(neighbors) - 1, np.uint32(sweep * 0x632BE5AB)

    for row in range(len(shares)):
        bits, count, home = SLOT_BITS, 0, labels[first + row]
        while 1 << bits < 4 * (indptr[row + 1] - indptr[row]):
            bits += 1
        for arc in range(indptr[row], indptr[row + 1]):
            prefetch_item(labels, np.uint32(neighbors[np.uint64(min(arc + AHEAD, last))]))
            label = labels[np.uint32(neighbors[np.uint64(arc)])]
            slot = np.uint32(np.uint32(label * 0x9E3779B1) >> np.uint32(32 - bits))
            while (keys[slot] != label) & (keys[slot] >= 0):
                slot = np.uint32((slot + 1) & ((1 << bits) - 1))
            used[count] = slot
            count += keys[slot] < 0
            keys[slot] = label
            links[slot] += np.float32(1) if weights is None else weights[np.uint64(arc)]

        nodes, arcs = shares[row, 0], shares[row, 1]
        best, best_score, wish_score = home, 0.0, 0.0
        for slot in used[:count]:
            label = keys[slot]
            # All nodes break a tie alike, so that clusters form in fewer sweeps.
            score = links[slot] + np.uint32((label ^ salt) * 0x85EBCA6B) * 2.0**-33
            keys[slot], links[slot] = -1, 0
            if score > best_score:
                if score > wish_score:
                    wishes[row], wish_score = label, score
                if label == home or (room[label, 0] >= nodes and room[label, 1] >= arcs):
                    best, best_score = label, score
        if best != home:
            labels[first + row] = best
            for side in range(2):
                room[home, side] += shares[row, side]
                room[best, side] -= shares[row, side] * workers
    return wishes


@kernel
def _number(labels: np.ndarray, wishes: np.ndarray, shares: np.ndarray, limit: float) -> np.ndarray:
    """Number the clusters. Lone nodes, such as a hub's leaves, join those of the same wish."""
    members, count = np.bincount(labels), 0
    numbers, joined = np.full((2, len(labels) + 1), -1, np.int32)
    clusters = np.empty_like(labels)
    filled = np.zeros(len(labels), np.float32)
    for node, label in enumerate(labels):
        table, key = (joined, wishes[node]) if members[label] == 1 else (numbers, label)
        size = max(shares[node, 0], shares[node, 1])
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
    weights: np.ndarray | None,
    rows: np.ndarray,
    owners: np.ndarray,
    clusters: np.ndarray,
    count: int,
) -> FeatureStore:
    """One list for each run of `rows` with the same owner: the other clusters that it reaches."""
    most = 0
    for row in rows:
        most += indptr[row + 1] - indptr[row]
    reached = np.empty(most + 1, np.int32)
    links = np.empty(most, np.float32)
    found, sizes = np.empty((2, len(rows)), np.int32)
    sums = np.zeros(count, np.float32)
    start = 0
    end = 0
    lists = 0
    for place, row in enumerate(rows):
        owner = owners[place]
        following = rows[min(place + 1, len(rows) - 1)]
        prefetch_item(neighbors, np.uint64(indptr[rows[min(place + 4, len(rows) - 1)]]))
        for neighbor in neighbors[indptr[following] : indptr[following + 1]]:
            prefetch_item(clusters, np.uint32(neighbor))
        for arc in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            other = np.uint32(clusters[np.uint32(neighbors[arc])])
            reached[end] = other
            end += (sums[other] == 0) & (other != owner)
            sums[other] += np.float32(1) if weights is None else weights[arc]
        if place + 1 == len(rows) or owners[place + 1] != owner:
            for entry in range(start, end):
                links[entry], sums[reached[entry]] = sums[reached[entry]], 0
            found[lists], sizes[lists], sums[owner] = owner, end - start, 0
            start, lists = end, lists + 1
    return found[:lists], sizes[:lists], reached[:end], links[:end]
