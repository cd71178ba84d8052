"""Evaluating an encoder layer by layer.

Each layer is finished, for every node that the next needs, before the next begins. The workers
divide a layer's nodes and hand each other the states, so none is computed twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.models.encoders import LayeredEncoder
from graphfill.models.layers import degrees_of
from graphfill.ops.fused import pool_rows
from graphfill.ops.matrix import Matrix
from graphfill.ops.relabel import relabel
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key
from graphfill.sampler.neighbors import sample_hop
from graphfill.sampler.subgraph import Block

CHUNK_EDGES = 1 << 17


@dataclass(frozen=True)
class Hop:
    fanout: int
    stream: Key


@dataclass(frozen=True)
class _Plan:
    """One worker's part in one layer."""

    hop: Hop
    runs: list[np.ndarray]  # of destinations. Every worker has as many, though some are empty.
    wanted: np.ndarray  # the distinct nodes whose states it will read


@dataclass(frozen=True)
class _States:
    table: Tensor
    places: np.ndarray  # each node's row, or -1

    def __getitem__(self, nodes: np.ndarray) -> Tensor:
        return self.table.index_select(
            0, torch.from_numpy(self.places[nodes]).to(self.table.device)
        )

    def pooled(self, nodes: np.ndarray, indptr: np.ndarray, neighbors: np.ndarray) -> Tensor:
        """As `View.pooled`."""
        arrays = indptr, self.places.take(nodes), self.places.take(neighbors)
        starts, rows, indices = map(torch.from_numpy, arrays)
        return pool_rows(starts, rows, indices, self.table)


@dataclass(frozen=True)
class Layerwise:
    encoder: LayeredEncoder
    view: View
    columns: Callable[[np.ndarray], list[Matrix]]
    process_group: ProcessGroup

    @torch.no_grad()
    def run(self, nodes: np.ndarray, hops: Sequence[Hop]) -> Tensor:
        """The nodes' states after a layer for each hop. All workers must call it."""
        distinct, _ = relabel(
            np.empty(0, np.int32), nodes.astype(np.int32), self.view.topology.nodes
        )
        plans = [self._plan(hops[-1], distinct)]
        for hop in hops[-2::-1]:
            plans.insert(0, self._plan(hop, self._sources(plans[0])))
        states = None
        for depth, plan in enumerate(plans):
            states = self._layer(depth, plan, states)
        assert states is not None
        return states.table if len(distinct) == len(nodes) else states[nodes]

    def _plan(self, hop: Hop, wanted: np.ndarray) -> _Plan:
        topology, process_group = self.view.topology, self.process_group
        nodes = process_group.union(wanted, topology.nodes)
        degrees = topology.degrees(nodes)
        work = np.cumsum(4 + (degrees if hop.fanout < 0 else np.minimum(degrees, hop.fanout)))
        runs = np.split(nodes, np.flatnonzero(np.diff(work // CHUNK_EDGES)) + 1)
        own = process_group.shard(runs)
        return _Plan(
            hop, own + [nodes[:0]] * (-(-len(runs) // process_group.size) - len(own)), wanted
        )

    def _sources(self, plan: _Plan) -> np.ndarray:
        topology = self.view.topology
        reached = np.zeros(topology.nodes, bool)
        for run in plan.runs:
            reached[run] = True
        for run in [] if reached.all() else plan.runs:
            reached[sample_hop(topology, run, plan.hop.fanout, plan.hop.stream)[1]] = True
        return np.flatnonzero(reached).astype(np.int32)

    def _layer(self, depth: int, plan: _Plan, before: _States | None) -> _States:
        process_group, table = self.process_group, None
        places = np.full(self.view.topology.nodes, -1, np.int32)
        places[plan.wanted] = np.arange(len(plan.wanted), dtype=np.int32)
        states = process_group.map(partial(self._advance, depth, plan.hop, before), plan.runs)
        for run, state in zip(plan.runs, states):
            if table is None:
                table = process_group.table(
                    len(plan.wanted), state.shape[1], self.view.graph.budget
                )
            for nodes, piece in process_group.all_gather(
                (run, state.cpu() if process_group.size > 1 else state)
            ):
                rows = torch.from_numpy(places[nodes]).long()
                kept = slice(None) if process_group.size == 1 else rows >= 0
                table.index_copy_(0, rows[kept].to(table.device), piece[kept].to(table.device))
        assert table is not None
        return _States(table, places)

    def _advance(self, depth: int, hop: Hop, before: _States | None, run: np.ndarray) -> Tensor:
        topology, encoder = self.view.topology, self.encoder
        indptr, picked = sample_hop(topology, run, hop.fanout, hop.stream)
        if encoder.pools and (before.table.is_cpu if before else self.view.dense):
            pooled = (before or self.view).pooled(run, indptr, picked)
            return encoder.advance_pooled(depth, self.process_group.to_device(pooled))
        nodes, sources = relabel(run, picked, topology.nodes)
        columns = self.columns(nodes) if encoder.rereads or not depth else []
        inputs = [
            before and before[nodes],
            columns,
            Block(indptr, sources),
            degrees_of(topology, nodes),
        ]
        return encoder.advance(depth, *self.process_group.to_device(inputs))
