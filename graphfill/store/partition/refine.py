"""Improving a cut by moving single nodes, until the partitions are even in nodes and in edges."""

from __future__ import annotations

import numpy as np

from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import begin_stage
from graphfill.store.partition.level import Level, NodeRange

TOLERANCE = 1.05  # the largest partition over the mean, in nodes and in edges
SWEEPS = 40
CONVERGED = 0.002  # the fraction of nodes that may still move in the last sweep
SWAPS = 2000  # that annealing tries for each node


def refine(level: Level, assignment: np.ndarray, parts: int, pool: Pool) -> np.ndarray:
    """Excess load has a penalty in cut edges, which rises while the partitions are uneven."""
    begin_stage("refining the partitions")
    penalty = level.original_entries / (40 * parts)
    loads = loads_of(level, assignment, parts)
    for _ in range(SWEEPS):
        before, shared = assignment, pool.put(assignment)
        calls = [
            (node_range, shared, loads, penalty, pool.workers)
            for node_range in level.node_ranges(pool)
        ]
        assignment = np.concatenate(list(pool.map(_sweep, calls)))
        if (loads := loads_of(level, assignment, parts)).max() > TOLERANCE:
            penalty *= 2
        elif np.count_nonzero(assignment != before) <= CONVERGED * level.nodes:
            break
    return assignment


def pack(level: Level, parts: int, seed: int) -> np.ndarray:
    """Each node's partition, for a graph of a few hundred heavy nodes, by simulated annealing."""
    connection = np.zeros((level.nodes, level.nodes))
    connection[np.repeat(np.arange(level.nodes), np.diff(level.indptr)), level.neighbors] = (
        level.edge_weights
    )
    node_weights = level.node_weights.astype(np.float64) * parts
    rng = np.random.default_rng(seed)
    return _anneal(
        connection * (level.nodes / max(connection.sum(), 1)),
        node_weights,
        parts,
        rng.random((SWAPS * level.nodes, 3)),
    )


def loads_of(level: Level, assignment: np.ndarray, parts: int) -> np.ndarray:
    """[parts, 2]: nodes and edges, each over the mean."""
    return level.totals(assignment, parts).astype(np.float64) * parts


def cut_size(level: Level, assignment: np.ndarray, pool: Pool) -> int:
    """The original edges between partitions, counted in both directions."""
    shared = pool.put(assignment.astype(np.uint16))
    return round(
        sum(pool.map(_count, [(node_range, shared) for node_range in level.node_ranges(pool)]))
    )


def _sweep(
    node_range: NodeRange, assignment: np.ndarray, loads: np.ndarray, penalty: float, workers: int
) -> np.ndarray:
    compact = assignment.astype(np.uint16)  # more of it stays in the processor's cache
    _move(*node_range.arguments, compact, loads.copy(), penalty, workers)
    return compact[node_range.first :][: len(node_range.node_weights)].astype(np.int32)


def _count(node_range: NodeRange, assignment: np.ndarray) -> float:
    return _cut_size(*node_range.arguments[:4], assignment)


@kernel
def _cut_size(
    first: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    edge_weights: np.ndarray | None,
    assignment: np.ndarray,
) -> float:
    count = 0.0
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            crosses = assignment[np.uint32(neighbors[entry])] != assignment[first + row]
            count += crosses * (1 if edge_weights is None else edge_weights[entry])
    return count


@kernel
def _excess(nodes: float, edges: float) -> float:
    target = (1 + TOLERANCE) / 2
    return max(nodes - target, 0.0) ** 2 + max(edges - target, 0.0) ** 2


@kernel
def _move(
    first: int,
    indptr: np.ndarray,
    neighbors: np.ndarray,
    edge_weights: np.ndarray | None,
    node_weights: np.ndarray,
    assignment: np.ndarray,
    loads: np.ndarray,
    penalty: float,
    workers: int,
) -> None:
    """Move each node to the partition where its edges, less the penalty for excess load, are most.
    The other workers are assumed to shift as much load."""
    parts, last = len(loads), len(neighbors) - 1
    connection = np.zeros(parts)
    everywhere = np.arange(parts)
    linked = np.empty(parts + 1, np.int64)
    for row in range(len(node_weights)):
        current, count = assignment[first + row], 0
        for entry in range(indptr[row], indptr[row + 1]):
            prefetch_item(assignment, np.uint32(neighbors[np.uint64(min(entry + AHEAD, last))]))
            linked[count] = part = assignment[np.uint32(neighbors[np.uint64(entry)])]
            count += connection[part] == 0
            connection[part] += 1 if edge_weights is None else edge_weights[np.uint64(entry)]
        node_load, edge_load = parts * node_weights[row, 0], parts * node_weights[row, 1]
        before = _excess(loads[current, 0], loads[current, 1])
        relief = before - _excess(loads[current, 0] - node_load, loads[current, 1] - edge_load)

        best, best_gain = current, 0.0
        for part in everywhere if relief * penalty > connection[current] else linked[:count]:
            nodes, edges = loads[part, 0], loads[part, 1]
            burden = _excess(nodes + node_load, edges + edge_load) - _excess(nodes, edges)
            gain = connection[part] - connection[current] + penalty * (relief - burden)
            if part != current and gain > best_gain:
                best, best_gain = part, gain
        for part in linked[:count]:
            connection[part] = 0
        assignment[first + row] = best
        for side, load in enumerate((node_load, edge_load)):
            loads[current, side] -= load * workers
            loads[best, side] += load * workers


@kernel
def _anneal(
    connection: np.ndarray, node_weights: np.ndarray, parts: int, draws: np.ndarray
) -> np.ndarray:
    """Swap two nodes, or move one. A node's edge weights add up to about 1."""
    count = len(node_weights)
    assignment = (np.arange(count) % parts).astype(np.int32)
    affinity, loads = np.zeros((parts, count)), np.zeros((parts, 2))
    for node, initial in enumerate(assignment):
        affinity[initial] += connection[node]
        loads[initial] += node_weights[node]
    for step in range(len(draws)):
        temperature = 0.3 * 0.01 ** (step / len(draws))
        penalty = 3 * 1000 ** (step / len(draws))
        node = int(draws[step, 0] * count)
        other = int(draws[step, 1] * (count + parts))
        swaps = other < count
        current, destination = assignment[node], assignment[other] if swaps else other - count
        gain = affinity[destination, node] - affinity[current, node]
        nodes = node_weights[node, 0]
        edges = node_weights[node, 1]
        if swaps:
            gain += (
                affinity[current, other]
                - affinity[destination, other]
                - 2 * connection[node, other]
            )
            nodes = nodes - node_weights[other, 0]
            edges = edges - node_weights[other, 1]
        for part, sign in ((np.int64(current), -1), (np.int64(destination), 1)):
            gain += penalty * _excess(loads[part, 0], loads[part, 1])
            gain -= penalty * _excess(loads[part, 0] + sign * nodes, loads[part, 1] + sign * edges)
        if current != destination and gain > temperature * np.log(draws[step, 2]):
            for moved in (node, other):
                if moved < count:
                    old, new = assignment[moved], current + destination - assignment[moved]
                    assignment[moved] = new
                    for part, sign in ((np.int64(old), -1), (np.int64(new), 1)):
                        affinity[part] += sign * connection[moved]
                        loads[part] += sign * node_weights[moved]
    return assignment
