from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphfill import Graph
from graphfill.runtime.pool import Threads
from graphfill.store.partition import partition
from graphfill.store.partition.coarsen import contract
from graphfill.store.partition.level import Level
from tests.graphs import adjacency_of, topologies, topology_of


@given(topologies(), st.integers(1, 9))
def test_a_cut_orders_every_node_once_and_reports_itself(topology, parts):
    cut = partition(topology, parts, Threads())
    assert sorted(cut.order) == list(range(topology.nodes)) and cut.bounds[-1] == topology.nodes
    owners = np.repeat(range(parts), np.diff(cut.bounds))[np.argsort(cut.order)]
    crossing = (adjacency_of(topology) * (owners[:, None] != owners)).sum()
    assert cut.edge_cut == pytest.approx(crossing / max(1, 2 * topology.edges))


@given(topologies(), st.integers(1, 6))
def test_contraction_sums_the_edges_between_clusters(topology, count):
    clusters = np.arange(topology.nodes, dtype=np.int32) % count
    members = np.eye(clusters.max() + 1)[clusters]
    expected = members.T @ adjacency_of(topology) @ members * (1 - np.eye(members.shape[1]))
    coarse = contract(Level.of(topology, Threads()), clusters, Threads())
    found = np.zeros_like(expected)
    found[np.repeat(range(coarse.nodes), np.diff(coarse.indptr)), coarse.neighbors] = (
        coarse.edge_weights
    )
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("workers", [1, 3])
def test_streaming_finds_the_communities(workers):
    topology = Graph.generate(40_000, 300_000, 0).stored.topology
    by_metis = partition(topology, 4, Threads())
    pool = Threads(replace(Threads().budget, memory=10**6), workers)
    streamed = partition(topology, 4, pool)
    assert streamed.balance <= 1.05 and streamed.edge_cut < 1.3 * by_metis.edge_cut


def test_stars_and_lone_nodes_shrink_too():
    leaves = np.arange(4, 200_000)
    star = topology_of(np.stack([leaves % 4, leaves], 1), 400_000)
    cut = partition(star, 4, Threads(replace(Threads().budget, memory=10**6)))
    assert cut.balance <= 1.05 and cut.edge_cut < 0.05


def test_real_graphs_stream_to_a_small_cut(shared):
    def cut(name, parts, memory):
        info = Graph.from_npz(shared / f"data/{name}.npz", parts=parts, memory=memory).info()
        assert info["balance"] <= 1.1
        return info["edge_cut"]

    assert cut("twitter", 8, "40MB") <= 1.3 * cut("twitter", 8, "4GB")
    assert cut("cnr2000", 4, "40MB") < 0.02
