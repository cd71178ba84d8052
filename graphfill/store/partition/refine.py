"""Improving a cut by moving single nodes, until the partitions are even in nodes and in edges."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.runtime.pool import Pool
from graphfill.store.partition.level import Level, Stretch

TOLERANCE = 1.05  # the largest partition over the mean, in nodes and in edges
SWEEPS = 40
SETTLED = 0.002  # the share of nodes that may still move in the last sweep
SWAPS = 2000  # that annealing tries for each node


def refine(level: Level, owners: np.ndarray, parts: int, pool: Pool) -> np.ndarray:
    """Excess load has a price in cut edges, which rises while the partitions are uneven."""
    price = level.real_arcs / (40 * parts)
    loads = loads_of(level, owners, parts)
    for _ in range(SWEEPS):
        before, shared = owners, pool.share(owners)
        calls = [(stretch, shared, loads, price, pool.workers) for stretch in level.stretches(pool)]
        owners = np.concatenate(list(pool.map(_sweep, calls)))
        if (loads := loads_of(level, owners, parts)).max() > TOLERANCE:
            price *= 2
        elif np.count_nonzero(owners != before) <= SETTLED * level.nodes:
            break
    return owners


def pack(level: Level, parts: int, seed: int) -> np.ndarray:
    """Each node's partition, for a graph of a few hundred heavy nodes, by simulated annealing."""
    links = np.zeros((level.nodes, level.nodes))
    links[np.repeat(np.arange(level.nodes), np.diff(level.indptr)), level.neighbors] = level.weights
    shares = level.shares.astype(np.float64) * parts
    rng = np.random.default_rng(seed)
    return _anneal(
        links * (level.nodes / max(links.sum(), 1)),
        shares,
        parts,
        rng.random((SWAPS * level.nodes, 3)),
    )


def loads_of(level: Level, owners: np.ndarray, parts: int) -> np.ndarray:
    """[parts, 2]: nodes and edges, each over the mean."""
    return level.totals(owners, parts).astype(np.float64) * parts


def crossings(level: Level, owners: np.ndarray, pool: Pool) -> int:
    """The real arcs whose ends lie in different partitions."""
    shared = pool.share(owners.astype(np.uint16))
    return round(sum(pool.map(_count, [(stretch, shared) for stretch in level.stretches(pool)])))


def _sweep(
    stretch: Stretch, owners: np.ndarray, loads: np.ndarray, price: float, workers: int
) -> np.ndarray:
    narrow = owners.astype(np.uint16)  # more of it stays in the processor's cache
    _move(*stretch.parts, narrow, loads.copy(), price, workers)
    return narrow[stretch.first :][: len(stretch.shares)].astype(np.int32)


def _count(stretch: Stretch, owners: np.ndarray) -> float:
    return _crossings(*stretch.parts[:4], owners)


@kernel
def _crossings(
    first: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray | None,
    owners: np.ndarray,
) -> float:
    count = 0.0
    for row in range(len(indptr) - 1):
        for arc in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            crosses = owners[np.uint32(neighbors[arc])] != owners[first + row]
            count += crosses * (1 if weights is None else weights[arc])
    return count


@kernel
def _excess(nodes: float, edges: float) -> float:
    aim = (1 + TOLERANCE) / 2
    return max(nodes - aim, 0.0) ** 2 + max(edges - aim, 0.0) ** 2


@kernel
def _move(
    first: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray | None,
    shares: np.ndarray,
    owners: np.ndarray,
    loads: np.ndarray,
    price: float,
    workers: int,
) -> None:
    """Move each node to where its links, less the price of the excess, are most. The other
    workers are taken to shift as much load."""
    parts, last = len(loads), len(neighbors) - 1
    links = np.zeros(parts)
    everywhere = np.arange(parts)
    linked = np.empty(parts + 1, np.int64)
    for row in range(len(shares)):
        home, count = owners[first + row], 0
        for arc in range(indptr[row], indptr[row + 1]):
            prefetch_item(owners, np.uint32(neighbors[np.uint64(min(arc + AHEAD, last))]))
            linked[count] = part = owners[np.uint32(neighbors[np.uint64(arc)])]
            count += links[part] == 0
            links[part] += 1 if weights is None else weights[np.uint64(arc)]
        size, reach = parts * shares[row, 0], parts * shares[row, 1]
        before = _excess(loads[home, 0], loads[home, 1])
        relief = before - _excess(loads[home, 0] - size, loads[home, 1] - reach)

        best, best_gain = home, 0.0
        for part in everywhere if relief * price > links[home] else linked[:count]:
            nodes, edges = loads[part, 0], loads[part, 1]
            burden = _excess(nodes + size, edges + reach) - _excess(nodes, edges)
            gain = links[part] - links[home] + price * (relief - burden)
            if part != home and gain > best_gain:
                best, best_gain = part, gain
        for part in linked[:count]:
            links[part] = 0
        owners[first + row] = best
        for side, load in enumerate((size, reach)):
            loads[home, side] -= load * workers
            loads[best, side] += load * workers


@kernel
def _anneal(
    links: np.ndarray, shares: np.ndarray, parts: int, probabilities: np.ndarray
) -> np.ndarray:
    """Swap two nodes, or move one. A node's links add up to about 1."""
    count = len(shares)
    owners = (np.arange(count) % parts).astype(np.int32)
    pull, loads = np.zeros((parts, count)), np.zeros((parts, 2))
    for node, owner in enumerate(owners):
        pull[owner] += links[node]
        loads[owner] += shares[node]
    for step in range(len(probabilities)):
        warmth = 0.3 * 0.01 ** (step / len(probabilities))
        price = 3 * 1000 ** (step / len(probabilities))
        node = int(probabilities[step, 0] * count)
        other = int(probabilities[step, 1] * (count + parts))
        swaps = other < count
        home, away = owners[node], owners[other] if swaps else other - count
        gain = pull[away, node] - pull[home, node]
        nodes = shares[node, 0]
        edges = shares[node, 1]
        if swaps:
            gain += pull[home, other] - pull[away, other] - 2 * links[node, other]
            nodes = nodes - shares[other, 0]
            edges = edges - shares[other, 1]
        for part, sign in ((np.int64(home), -1), (np.int64(away), 1)):
            gain += price * _excess(loads[part, 0], loads[part, 1])
            gain -= price * _excess(loads[part, 0] + sign * nodes, loads[part, 1] + sign * edges)
        if home != away and gain > warmth * np.log(probabilities[step, 2]):
            for moved in (node, other):
                if moved < count:
                    old, new = owners[moved], home + away - owners[moved]
                    owners[moved] = new
                    for part, sign in ((np.int64(old), -1), (np.int64(new), 1)):
                        pull[part] += sign * links[moved]
                        loads[part] += sign * shares[moved]
    return owners
