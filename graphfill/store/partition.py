"""Cutting a graph into partitions of even size, across few edges."""

from __future__ import annotations

import numpy as np

from graphfill.errors import InputError
from graphfill.store.jit import kernel
from graphfill.store.topology import Topology

MAX_PARTS = 4096
TOLERANCE = 1.05  # the largest partition over the mean, in nodes and in edges


def check_parts(parts: int) -> None:
    if not 1 <= parts <= MAX_PARTS:
        raise InputError(f"--parts must be from 1 to {MAX_PARTS}, not {parts}.")


def assign_parts(topology: Topology, parts: int) -> np.ndarray:
    """Each node's partition."""
    if parts == 1 or parts >= topology.nodes:
        return np.arange(topology.nodes, dtype=np.int32) % parts

    import pymetis

    # METIS's binding takes one weight a node. Weigh nodes and edges alike, then even out each.
    degrees = np.diff(topology.indptr)
    weights = degrees + max(1, round(degrees.mean()))
    adjacency = pymetis.CSRAdjacency(topology.indptr, topology.neighbors.astype(np.int64))
    # Bisection copes with a few heavy nodes a partition, where the k-way method complains.
    recursive = bool(weights.max() * 4 * parts > weights.sum())
    cut = pymetis.part_graph(parts, adjacency, vweights=weights, recursive=recursive)
    owners = np.asarray(cut.vertex_part, np.int32)

    for pressure in 1.5 ** np.arange(30):
        if balance(topology, owners, parts) <= TOLERANCE:
            break
        loads = _loads(topology, owners, parts)
        _relieve(topology.indptr, topology.neighbors, owners, loads, pressure * topology.edges / 20)
    return owners


def balance(topology: Topology, owners: np.ndarray, parts: int) -> float:
    """The largest partition over the mean, in nodes or in edges, whichever is worse."""
    return float(_loads(topology, owners, parts).max())


def edge_cut(topology: Topology, owners: np.ndarray) -> float:
    """The share of edges whose ends lie in different partitions."""
    return _crossings(topology.indptr, topology.neighbors, owners) / max(1, 2 * topology.edges)


def _loads(topology: Topology, owners: np.ndarray, parts: int) -> np.ndarray:
    """[parts, 2]: nodes and edges, each over the mean."""
    nodes = np.bincount(owners, minlength=parts) / topology.nodes
    edges = np.bincount(owners, np.diff(topology.indptr), parts) / max(1, 2 * topology.edges)
    return np.stack([nodes, edges], axis=1) * parts


@kernel
def _crossings(indptr: np.ndarray, neighbors: np.ndarray, owners: np.ndarray) -> int:
    count = 0
    for node, owner in enumerate(owners):
        for neighbor in neighbors[indptr[node] : indptr[node + 1]]:
            count += owners[neighbor] != owner
    return count


@kernel
def _excess(nodes: float, edges: float) -> float:
    aim = (1 + TOLERANCE) / 2
    return max(nodes - aim, 0.0) ** 2 + max(edges - aim, 0.0) ** 2


@kernel
def _relieve(
    indptr: np.ndarray, neighbors: np.ndarray, owners: np.ndarray, loads: np.ndarray, price: float
) -> None:
    """Move nodes off overloaded partitions wherever the relief, at `price`, outweighs the cut."""
    parts = len(loads)
    links = np.zeros(parts, np.int64)
    for node, home in enumerate(owners):
        before = _excess(loads[home, 0], loads[home, 1])
        if before == 0:
            continue
        links[:] = 0
        for neighbor in neighbors[indptr[node] : indptr[node + 1]]:
            links[owners[neighbor]] += 1
        size = parts / len(owners)
        reach = parts * (indptr[node + 1] - indptr[node]) / max(1, len(neighbors))
        relief = before - _excess(loads[home, 0] - size, loads[home, 1] - reach)

        best, best_gain = home, 0.0
        for part in range(parts):
            nodes, edges = loads[part, 0], loads[part, 1]
            burden = _excess(nodes + size, edges + reach) - _excess(nodes, edges)
            gain = links[part] - links[home] + price * (relief - burden) / parts
            if part != home and gain > best_gain:
                best, best_gain = part, gain
        owners[node] = best
        for dimension, load in enumerate((size, reach)):
            loads[home, dimension] -= load
            loads[best, dimension] += load
