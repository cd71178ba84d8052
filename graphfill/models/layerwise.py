"""Layer-wise inference.

Each layer is finished, for every node that the next needs, before the next begins. The workers
divide a layer's nodes and exchange the hidden states, so none is computed twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.ops.fused import pool_rows
from graphfill.ops.relabel import relabel
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key, key
from graphfill.sampler.fetch import Fetcher
from graphfill.sampler.graph import NeighborLists
from graphfill.sampler.neighbors import sample_hop
from graphfill.sampler.samplers import NeighborSampler, Sampler, at_least
from graphfill.sampler.seeds import Seeds
from graphfill.sampler.subgraph import Subgraph

if TYPE_CHECKING:
    from graphfill.models.layered import LayeredEncoder

CHUNK_EDGES = 1 << 17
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
class _States:
    table: Tensor  # [wanted nodes, width]
    rows: np.ndarray  # [all nodes]: each one's row in the table, or -1

    def __getitem__(self, nodes: np.ndarray) -> Tensor:
        return self.table.index_select(0, torch.from_numpy(self.rows[nodes]).to(self.table.device))

    def pooled(self, nodes: np.ndarray, indptr: np.ndarray, neighbors: np.ndarray) -> Tensor:
        """As `View.pooled`."""
        arrays = indptr, self.rows.take(nodes), self.rows.take(neighbors)
        starts, rows, indices = map(torch.from_numpy, arrays)
        return pool_rows(starts, rows, indices, self.table)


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
        return states.table if len(distinct) == len(nodes) else states[nodes]

    def _plan(self, hop: Hop, wanted: np.ndarray) -> _LayerPlan:
        topology, process_group = self.view.topology, self.process_group
        nodes = process_group.union(wanted, topology.nodes)
        degrees = topology.degrees(nodes)
        work = np.cumsum(4 + (degrees if hop.fanout < 0 else np.minimum(degrees, hop.fanout)))
        chunks = np.split(nodes, np.flatnonzero(np.diff(work // CHUNK_EDGES)) + 1)
        local, most = process_group.shard(chunks), -(-len(chunks) // process_group.size)
        return _LayerPlan(hop, local + [nodes[:0]] * (most - len(local)), wanted)

    def _sources(self, plan: _LayerPlan) -> np.ndarray:
        topology = self.view.topology
        reached = np.zeros(topology.nodes, bool)
        for chunk in plan.chunks:
            reached[chunk] = True
        for chunk in [] if reached.all() else plan.chunks:
            reached[sample_hop(topology, chunk, plan.hop.fanout, plan.hop.key)[1]] = True
        return np.flatnonzero(reached).astype(np.int32)

    def _layer(self, depth: int, plan: _LayerPlan, before: _States | None) -> _States:
        process_group, budget, table = self.process_group, self.view.graph.budget, None
        alone = process_group.size == 1
        row_of = np.full(self.view.topology.nodes, -1, np.int32)
        row_of[plan.wanted] = np.arange(len(plan.wanted), dtype=np.int32)
        states = process_group.map(partial(self._chunk, depth, plan.hop, before), plan.chunks)
        for chunk, state in zip(plan.chunks, states):
            if table is None:
                table = process_group.table(len(plan.wanted), state.shape[1], budget)
            for nodes, piece in process_group.all_gather((chunk, state if alone else state.cpu())):
                rows = torch.from_numpy(row_of[nodes]).long()
                kept = slice(None) if alone else rows >= 0
                table.index_copy_(0, rows[kept].to(table.device), piece[kept].to(table.device))
        assert table is not None
        return _States(table, row_of)

    def _chunk(self, depth: int, hop: Hop, before: _States | None, chunk: np.ndarray) -> Tensor:
        view, encoder, to_device = self.view, self.encoder, self.process_group.to_device
        plain_mean = encoder.aggregates_by_mean and view.topology.cumulative_weights is None
        if plain_mean and (before.table.is_cpu if before else view.dense):
            indptr, neighbors = sample_hop(view.topology, chunk, hop.fanout, hop.key)
            pooled = (before or view).pooled(chunk, indptr, neighbors)
            return encoder.pooled_layer(depth, to_device(pooled))
        subgraph = one_hop_subgraph(view, chunk, hop)
        reads_features = encoder.reads_features_again or not depth
        return encoder.layer(
            depth,
            to_device(before and before[subgraph.nodes.numpy()]),
            to_device(Fetcher(view).fetch(subgraph).columns) if reads_features else [],
            to_device(subgraph.blocks[0]),
            to_device(subgraph.degrees),
        )


def one_hop_subgraph(view: View, destinations: np.ndarray, hop: Hop) -> Subgraph:
    graph = NeighborLists(view.topology)
    nodes, block = graph.expand(graph.tensor(destinations), hop.fanout, hop.key)
    return Subgraph(nodes, len(destinations), [block], graph.degrees(nodes))
