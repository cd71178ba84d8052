"""Graphs and tables that several tests use."""

from functools import cache

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from graphfill import Graph
from graphfill.runtime.budget import Budget
from graphfill.runtime.pool import Threads
from graphfill.store.contents import GraphData
from graphfill.store.csr import EdgeChunk, build_csr
from graphfill.store.incoming import incoming_edges
from graphfill.store.relation import Relation


def topology_of(edges, nodes):
    return build_csr(
        [EdgeChunk(np.array(edges, np.int32).reshape(-1, 2).T)], nodes, Threads()
    ).topology


def weighted_relation(edges, weights, nodes):
    values = np.stack([weights, np.zeros(len(weights))], 1)
    csr = build_csr([EdgeChunk(np.array(edges, np.int32).T, values)], nodes, Threads())
    return incoming_edges(csr.topology, csr.weights, False, True, Threads())


def reordered(topology, order):
    """The same graph, where node `i` is the present node `order[i]`."""
    arrays = GraphData(topology, []).arrays(order, Budget.of())
    return Relation(*(np.concatenate([p.like[:0], *p.read()]) for _, p in arrays))


def edges_of(topology):
    """[edges, 2] stable ids, the lower first, in order."""
    sources = topology.stable_ids.repeat(np.diff(topology.indptr))
    arcs = np.stack([sources, topology.stable_ids[topology.neighbors]], 1)
    return np.unique(arcs[arcs[:, 0] < arcs[:, 1]], axis=0)


@st.composite
def topologies(draw):
    """Small graphs with isolated nodes, renumbered as by partitioning."""
    nodes = draw(st.integers(2, 30))
    node = st.integers(0, nodes - 1)
    edges = draw(st.lists(st.tuples(node, node), max_size=120))
    return reordered(topology_of(edges, nodes), np.array(draw(st.permutations(range(nodes)))))


def random_topology(nodes, edges, seed=0):
    return topology_of(np.random.default_rng(seed).integers(nodes, size=(edges, 2)), nodes)


def neighbors_of(topology, node):
    return topology.neighbors[topology.indptr[node] : topology.indptr[node + 1]].tolist()


def adjacency_of(topology):
    matrix = np.zeros((topology.nodes, topology.nodes), np.float32)
    for node in range(topology.nodes):
        matrix[node, neighbors_of(topology, node)] = 1
    return matrix


@cache
def noise(nodes=1200):
    """Edges, attributes and labels that have nothing to do with one another."""
    rng = np.random.default_rng(0)
    table = {
        "id": np.arange(nodes),
        "colour": rng.choice([*"rgby"], nodes),
        "look": rng.normal(size=(nodes, 8)).tolist(),
        "label": rng.integers(4, size=nodes),
    }
    edges = dict(zip("ab", rng.integers(nodes, size=(2, 5 * nodes))))
    return Graph.from_tables(pa.table(edges), pa.table(table), label="label")


def save_npz(file, adjacency, attributes, **more):
    arrays = {
        f"{stem}_{name}": getattr(matrix, name)
        for stem, matrix in (("adj", adjacency), ("attr", attributes))
        for name in ("data", "indices", "indptr", "shape")
    }
    np.savez(file, **arrays, **more)
    return file
