"""Deciding what a worker holds, and building its feature store to match."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphfill.features.cached import CachedFeatureStore
from graphfill.features.hot import hottest_nodes, hottest_remote_nodes
from graphfill.features.neighbor_lists import RemoteLists, with_cached_lists
from graphfill.features.peers import Peers, Sharding
from graphfill.features.planned import PlannedFeatureStore, with_planned_lists
from graphfill.features.remote import RemoteFeatureStore, ReplicatedFeatureStore
from graphfill.features.store import FeatureStore, LocalFeatureStore
from graphfill.store.stored import StoredGraph

# The fractions of a worker's memory budget for copies of other workers' data.
HOT_ROWS, HOT_LISTS = 1 / 4, 1 / 8


def planned_if_needed(store: LocalFeatureStore, graph: StoredGraph) -> FeatureStore:
    """A store of the whole graph, with planned reads of what it could not load."""
    topology = store.topology
    streamed = ["lists"] * (topology.local_lists is None) + topology.streamed_weights
    if not (streamed or store.rows_overflow):
        return store
    planned = PlannedFeatureStore(store, graph, store.rows_overflow)
    planned.topology = with_planned_lists(topology, streamed)
    planner = graph.caches.planner
    if not (store.rows_overflow and len(hot := hottest_nodes(graph, *planner.room))):
        return planned
    planner.give_up(int(len(hot) * sum(graph.manifest.row_bytes())))
    return CachedFeatureStore(planned, graph, hot)


def distributed_feature_store(
    sharding: Sharding, connect: Callable[[Sharding], Peers]
) -> FeatureStore:
    """All workers must call it. `connect` starts their servers, if those are needed.

    If every worker has room for the whole graph, each holds it. Otherwise each holds its
    partitions and the hottest of the other rows, with all neighbour lists or the hottest of those.
    """
    graph = sharding.graph
    manifest, budget = graph.manifest, graph.budget
    list_bytes, row_bytes = graph.sampled_lists.spec.size, manifest.size("column")
    all_bytes = list_bytes + row_bytes
    room = [graph.has_room(2 * list_bytes, list_bytes), graph.has_room(all_bytes, all_bytes)]
    lists_fit, all_fits = np.all(sharding.all_gather(room), axis=0)
    if all_fits:
        return planned_if_needed(ReplicatedFeatureStore(sharding), graph)

    peers = connect(sharding)
    local = LocalFeatureStore(graph, partitions=sharding.partitions)
    all_lists = graph.sampled_lists.cached() if lists_fit else None
    hot = hottest_remote_nodes(graph, local)
    # An actor that cannot hold its share in memory is quick only if it is asked in order.
    streams = [local.rows_overflow, local.lists.loaded is None]
    plans_rows, plans_lists = np.any(sharding.all_gather(streams), axis=0).tolist()
    lists = RemoteLists(local.lists, peers) if all_lists is None else all_lists
    topology = replace(graph.sampled, lists=lists).with_weights_held()
    streamed = ["lists"] * (all_lists is None and plans_lists) + topology.streamed_weights
    topology = with_planned_lists(topology, streamed)
    if all_lists is None:
        size = graph.caches.take_memory(HOT_LISTS * budget.memory)
        topology = with_cached_lists(topology, hot, size, budget.chunk)
    hot_rows = (
        graph.caches.take_memory(HOT_ROWS * budget.memory) * manifest.nodes // max(row_bytes, 1)
    )
    store: FeatureStore = RemoteFeatureStore(local, peers, topology)
    if streamed or plans_rows:
        store = PlannedFeatureStore(store, graph, plans_rows)
    return CachedFeatureStore(store, graph, hot[:hot_rows])
