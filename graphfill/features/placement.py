"""Deciding what each of several workers holds, and building its feature store to match."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphfill.features.cached import CachedFeatureStore
from graphfill.features.hot import hottest_remote_nodes
from graphfill.features.neighbor_lists import RemoteLists, with_cached_lists
from graphfill.features.peers import Peers, Sharding
from graphfill.features.remote import RemoteFeatureStore, ReplicatedFeatureStore
from graphfill.features.store import FeatureStore, LocalFeatureStore

# The fractions of a worker's memory budget for copies of other workers' data.
HOT_ROWS, HOT_LISTS = 1 / 4, 1 / 8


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
        return ReplicatedFeatureStore(sharding)

    peers = connect(sharding)
    local = LocalFeatureStore(graph, partitions=sharding.partitions)
    all_lists = graph.sampled_lists.cached() if lists_fit else None
    hot = hottest_remote_nodes(graph, local)
    if all_lists is not None:
        topology = replace(graph.sampled, lists=all_lists)
    else:
        topology = replace(graph.sampled, lists=RemoteLists(local.lists, peers))
        topology = with_cached_lists(topology, hot, int(HOT_LISTS * budget.memory), budget.chunk)
    hot_rows = int(HOT_ROWS * budget.memory) * manifest.nodes // max(row_bytes, 1)
    return CachedFeatureStore(RemoteFeatureStore(local, peers, topology), graph, hot[:hot_rows])
