"""The feature stores of several workers, which here are threads that call one another."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from graphfill import Graph
from graphfill.features.cached import CachedFeatureStore
from graphfill.features.neighbor_lists import CachedLists
from graphfill.features.peers import Peers, Sharding, owned_partitions
from graphfill.features.placement import distributed_feature_store
from graphfill.features.remote import PartitionServer, ReplicatedFeatureStore
from graphfill.features.routing import route
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.sparse import Sparse
from graphfill.store import cache

NODES = 400
IDS = np.random.default_rng(0).integers(NODES, size=300)


class DirectPeers(Peers):
    def __init__(self, sharding):
        super().__init__(sharding)
        graph = sharding.graph.within(sharding.graph.budget)
        self.servers = sharding.all_gather(PartitionServer(graph, sharding.partitions))
        self.calls = []

    def send(self, method, requests, *arguments):
        self.calls += requests
        return lambda: [getattr(self.servers[r], method)(requests[r], *arguments) for r in requests]

    def served_traffic(self):
        return self.servers[self.sharding.rank].traffic()


def on_workers(graph, workers, memory, work=lambda store: store):
    """Each worker's result of `work`, and its peers."""
    items, peers = [None] * workers, [None] * workers
    barrier = threading.Barrier(workers, timeout=60)

    def run(rank):
        def all_gather(item):
            items[rank] = item
            barrier.wait()
            gathered = list(items)
            barrier.wait()
            return gathered

        def connect(sharding):
            peers[rank] = DirectPeers(sharding)
            return peers[rank]

        local = graph.within(replace(graph.budget, memory=memory))
        return work(distributed_feature_store(Sharding(local, rank, workers, all_gather), connect))

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(run, range(workers))), peers


def dense(cells):
    return cells.matrix.dense(24) if isinstance(cells.matrix, Sparse) else cells.matrix


@pytest.fixture(scope="module", params=[{}, {"sparse": True}, {"dtype": "int8"}], ids=str)
def graph(request):
    return Graph.generate(NODES, 2000, 24, parts=3, missing=0.2, **request.param).stored


@pytest.mark.parametrize(("workers", "memory"), [(2, 1), (3, 12_000), (5, 12_000), (2, 1 << 30)])
def test_every_worker_reads_what_one_alone_does(graph, workers, memory):
    (expected,) = LocalFeatureStore(graph).read([0], IDS)
    for store in on_workers(graph, workers, memory)[0]:
        (found,) = store.read(None, IDS)
        assert np.array_equal(found.known, expected.known)
        assert np.array_equal(dense(found), dense(expected))
        assert len(store.read([0], IDS[:0])[0]) == 0 and store.read([], IDS) == []

        lists, starts, stops = store.topology.neighbor_lists(IDS)
        indptr, neighbors = graph.sampled.indptr, graph.sampled.neighbors
        for node, start, stop in zip(IDS, starts, stops):
            assert np.array_equal(lists[start:stop], neighbors[indptr[node] : indptr[node + 1]])


def test_owners_that_cannot_hold_their_share_are_asked_once_for_many_steps(graph, monkeypatch):
    monkeypatch.setattr(cache, "LEAST_BYTES", 0)
    (expected,) = LocalFeatureStore(graph).read([0], IDS)
    (store, _), (peers, _) = on_workers(graph.within(replace(graph.budget, free=0)), 2, 1)
    peers.calls.clear()

    def load(ids):
        lists, starts, _ = store.topology.neighbor_lists(ids)
        return lists[starts], dense(store.read(None, ids)[0])

    firsts, rows = map(np.concatenate, zip(*store.planner.map(load, np.split(IDS, 30), 1)))
    assert np.array_equal(rows, dense(expected)) and len(peers.calls) < 12
    assert np.array_equal(firsts, graph.topology.neighbors[graph.topology.indptr[IDS]])


def test_a_read_calls_each_owner_once_and_never_for_a_hot_row(graph):
    (store, other, _), (peers, *_) = on_workers(graph, 3, 12_000)
    assert isinstance(store, CachedFeatureStore) and isinstance(store.topology.lists, CachedLists)
    hot, traffic = store.remote_rows, peers.sharding.graph.caches.traffic.bytes
    before, served = traffic.copy(), other.actor_traffic().total()
    peers.calls.clear()
    store.read(None, np.arange(NODES))
    assert peers.calls == [1, 2]
    assert 0 < hot < store.remote_rows == NODES - graph.manifest.bounds[1]
    assert all(traffic[tier] > before[tier] for tier in ("local", "memory", "remote"))
    assert other.actor_traffic().total() > served

    peers.calls.clear()
    store.topology.neighbor_lists(np.arange(NODES))
    assert peers.calls == [1, 2]


def test_workers_with_room_for_the_graph_start_no_server_and_copy_no_row():
    graph = Graph.generate(NODES, 2000, 24, parts=3).stored
    (store, _), peers = on_workers(graph, 2, 1 << 30)
    assert isinstance(store, ReplicatedFeatureStore) and peers == [None, None]
    assert store.mapped(1)[0].matrix is store.mapped(1)[0].matrix
    assert not store.streams and store.topology.local_lists is not None


@pytest.mark.parametrize("memory", [1, 1 << 30])
def test_each_partition_is_mapped_once_by_its_owner(graph, memory):
    seen = []

    def count(store, nodes):
        seen.append(nodes.start)
        return len(store.read([0], np.array(nodes))[0])

    results, _ = on_workers(graph, 2, memory, lambda store: store.map_partitions(count))
    assert results == [np.diff(graph.manifest.bounds).tolist()] * 2
    assert sorted(seen) == list(graph.manifest.bounds[:-1])


@pytest.mark.parametrize(("workers", "parts"), [(1, 4), (3, 4), (5, 2), (4, 4)])
def test_each_partition_has_one_owner(workers, parts):
    owned = [owned_partitions(rank, workers, parts) for rank in range(workers)]
    assert [part for parts_of_one in owned for part in parts_of_one] == list(range(parts))
    assert max(map(len, owned)) - min(map(len, owned)) <= 1


def test_routing_skips_empty_ranges_and_restores_the_order():
    groups, positions = route(np.array([9, 0, 4, 3]), np.array([0, 4, 4, 10]))
    assert [group.tolist() for group in groups] == [[0, 3], [], [5, 0], []]
    assert positions.tolist() == [2, 0, 3, 1]
