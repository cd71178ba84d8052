"""Layer-wise inference.

Each layer is finished, for every node that the next needs, before the next begins. The workers
divide a layer's nodes and exchange the hidden states, so none is computed twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.models.encoder import concatenate
from graphfill.models.layer_states import States
from graphfill.ops.relabel import relabel
from graphfill.runtime.planned.task import wait_for_turn
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key, key
from graphfill.sampler.fetch import Fetcher
from graphfill.sampler.graph import NeighborLists
from graphfill.sampler.neighbors import sample_hop
from graphfill.sampler.samplers import NeighborSampler, Sampler, at_least
from graphfill.sampler.seeds import Seeds, chunks
from graphfill.sampler.subgraph import Subgraph

if TYPE_CHECKING:
    from graphfill.models.layered import LayeredEncoder

CHUNK_EDGES, CHUNK_ROWS = 1 << 17, 1 << 15
FINAL_FANOUT = 128  # scoring and prediction look at this many neighbours, unless training saw more


@dataclass(frozen=True)
class Hop:
    """How one layer's neighbours are sampled."""

    fanout: int
    key: Key


def evaluation_hops(sampler: Sampler[Subgraph], seeds: Seeds, quick: bool) -> list[Hop]:
    """In the order of the layers."""
    assert isinstance(sampler, NeighborSampler)
    fanouts = at_least(sampler.fanouts, 0 if quick else FINAL_FANOUT)
    return [Hop(count, key(seeds.key("neighbors"), hop)) for hop, count in enumerate(fanouts)][::-1]


@dataclass(frozen=True)
class _LayerPlan:
    """One worker's part in one layer."""

    hop: Hop
    chunks: list[np.ndarray]  # of destinations. Every worker has as many, though some are empty.
    wanted: np.ndarray  # the distinct nodes whose outputs this worker will read


@dataclass(frozen=True)
class LayerwiseInference:
    encoder: LayeredEncoder
    view: View
    process_group: ProcessGroup

    @torch.no_grad()
    def run(self, nodes: np.ndarray, hops: Sequence[Hop]) -> Tensor:
        """The nodes' states after a layer for each hop. All workers must call it."""
        nothing = np.empty(0, np.int32)
        distinct, _ = relabel(nothing, nodes.astype(np.int32), self.view.topology.nodes)
        plans = [self._plan(hops[-1], distinct)]
        for hop in hops[-2::-1]:
            plans.insert(0, self._plan(hop, self._sources(plans[0])))
        states = None
        for depth, plan in enumerate(plans):
            states = self._layer(depth, plan, states)
        assert states is not None
        if not states.is_swept:
            return states.table if len(distinct) == len(nodes) else states[nodes]
        pieces = self._reading(states).map(states.__getitem__, chunks(nodes, CHUNK_ROWS))
        return concatenate(pieces, len(nodes), self.view, self.process_group)

    def _plan(self, hop: Hop, wanted: np.ndarray) -> _LayerPlan:
        topology, process_group = self.view.topology, self.process_group
        nodes = process_group.union(wanted, topology.nodes)
        degrees = topology.degrees(nodes)
        work = np.cumsum(4 + (degrees if hop.fanout < 0 else np.minimum(degrees, hop.fanout)))
        pieces = np.split(nodes, np.flatnonzero(np.diff(work // CHUNK_EDGES)) + 1)
        local, most = process_group.shard(pieces), -(-len(pieces) // process_group.size)
        return _LayerPlan(hop, local + [nodes[:0]] * (most - len(local)), wanted)

    def _sources(self, plan: _LayerPlan) -> np.ndarray:
        topology = self.view.topology
        reached = np.zeros(topology.nodes, bool)
        for chunk in plan.chunks:
            reached[chunk] = True

        def neighbors_of(chunk: np.ndarray) -> np.ndarray:
            return sample_hop(topology, chunk, plan.hop.fanout, plan.hop.key)[1]

        for neighbors in self.process_group.prefetch(
            neighbors_of, [] if reached.all() else plan.chunks
        ):
            reached[neighbors] = True
        return np.flatnonzero(reached).astype(np.int32)

    def _reading(self, states: States | None) -> ProcessGroup:
        """The process group, with a planner if the states need one."""
        if states and states.is_swept:
            return replace(self.process_group, planner=self.view.graph.caches.planner)
        return self.process_group

    def _layer(self, depth: int, plan: _LayerPlan, before: States | None) -> States:
        process_group, graph, after = self.process_group, self.view.graph, None
        alone = process_group.size == 1
        compute = partial(self._chunk, depth, plan.hop, before)
        for chunk, state in zip(plan.chunks, self._reading(before).map(compute, plan.chunks)):
            if after is None:
                shape = plan.wanted, graph.manifest.nodes, state.shape[1]
                after = States.of(*shape, process_group, graph.caches)
            for nodes, piece in process_group.all_gather((chunk, state if alone else state.cpu())):
                after.put(nodes, piece)
        assert after
        after.finish()
        return after

    def _chunk(self, depth: int, hop: Hop, before: States | None, chunk: np.ndarray) -> Tensor:
        view, encoder, to_device = self.view, self.encoder, self.process_group.to_device
        plain_mean = encoder.aggregates_by_mean and view.topology.cumulative_weights is None
        if plain_mean and (before.table.is_cpu if before else view.dense):
            indptr, neighbors = sample_hop(view.topology, chunk, hop.fanout, hop.key)
            pooled = (before or view).pooled(chunk, indptr, neighbors)
            return encoder.pooled_layer(depth, to_device(pooled))
        subgraph = one_hop_subgraph(view, chunk, hop)
        reads_features = encoder.reads_features_again or not depth
        sources = subgraph.nodes.numpy()
        if reads_features:
            view.expect(sources)
        if before:
            before.expect(sources)
        wait_for_turn()
        return encoder.layer(
            depth,
            to_device(before and before[sources]),
            to_device(Fetcher(view).fetch(subgraph).columns) if reads_features else [],
            to_device(subgraph.blocks[0]),
            to_device(subgraph.degrees),
        )


def one_hop_subgraph(view: View, destinations: np.ndarray, hop: Hop) -> Subgraph:
    graph = NeighborLists(view.topology)
    nodes, block = graph.expand(graph.tensor(destinations), hop.fanout, hop.key)
    return Subgraph(nodes, len(destinations), [block], graph.degrees(nodes))
