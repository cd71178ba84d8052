"""Models on sampled blocks: API-GNN and the baselines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.models.api_gnn import ApiGnn, ApiGnnSettings
from graphfill.models.encoders import Blocks, LayeredEncoder, Stack
from graphfill.models.layers import degrees_of
from graphfill.sampler.loader import prefetch
from graphfill.sampler.neighbors import Block, sample_hop, sample_neighbors
from graphfill.sampler.random import Key, key
from graphfill.sampler.relabel import relabel
from graphfill.sampler.view import View
from graphfill.store.topology import Topology
from graphfill.tasks.embedding.base import DEFAULTS, Embedder

CHUNK_EDGES = 1 << 17


class BlockEmbedder(Embedder):
    def sample(self, view: View, seeds: np.ndarray, all_seeds: int, step: int) -> tuple[Any, int]:
        stream = key(self.config.seed, "neighbors", step)
        sample = sample_neighbors(view.topology, seeds, self.fanouts, stream, self.hop_sampler)
        blocks = [block.map(torch.from_numpy) for block in sample.blocks]
        degrees = degrees_of(view.topology, sample.nodes)
        inputs = Blocks(blocks, degrees, self.columns(view, sample.nodes), 1 / all_seeds)
        return inputs, sum(len(block.sources) for block in blocks)

    def embed(
        self, encoder: LayeredEncoder, view: View, nodes: np.ndarray, quick: bool = False
    ) -> Tensor:
        return encoder.embedding(self.states(encoder, view, nodes, len(self.fanouts), quick))

    @torch.no_grad()
    def states(
        self, encoder: LayeredEncoder, view: View, nodes: np.ndarray, layers: int, quick: bool
    ) -> Tensor:
        """The nodes' states after some layers. Each layer is finished, for every node that the next
        needs, before the next begins. So no state is computed twice, and the cost is linear."""
        fanouts, stream = self.evaluation(quick)
        hops = [(fanout, key(stream, hop)) for hop, fanout in enumerate(fanouts)][::-1][:layers]
        needed = [np.unique(nodes).astype(np.int32)]
        for hop in hops[:0:-1]:
            needed.insert(0, _with_neighbors(view.topology, needed[0], *hop))

        state, places = None, np.empty(view.topology.nodes, np.int32)
        for depth, (destinations, hop) in enumerate(zip(needed, hops)):
            pieces = []
            for sources, layer in self._layer_inputs(
                view, destinations, *hop, encoder.rereads or not depth
            ):
                before = None if state is None else state[self.team.move(places[sources])]
                pieces.append(
                    encoder.advance(depth, before, layer.columns, layer.blocks[0], layer.degrees)
                )
            state, places[destinations] = torch.cat(pieces), np.arange(len(destinations))
        assert state is not None
        return state[self.team.move(places[nodes])]

    def _layer_inputs(
        self, view: View, destinations: np.ndarray, fanout: int, stream: Key, with_columns: bool
    ) -> Iterator[tuple[np.ndarray, Any]]:
        def sample(chunk: np.ndarray) -> tuple[np.ndarray, Blocks]:
            indptr, picked = sample_hop(view.topology, chunk, fanout, stream)
            nodes, sources = relabel(chunk, picked, view.topology.nodes)
            block = Block(indptr, sources).map(torch.from_numpy)
            degrees = degrees_of(view.topology, nodes)
            columns = self.columns(view, nodes) if with_columns else []
            return nodes, self.team.move(Blocks([block], degrees, columns))

        return prefetch(
            sample, _by_edges(view.topology, destinations, fanout), self.team.loader_threads
        )


class StackEmbedder(BlockEmbedder):
    def build(self, classes: int | None) -> tuple[nn.Module, int | None]:
        config: Any = self.config
        return Stack(
            config.model, self.widths, config.hidden, len(self.fanouts), config.dropout
        ), config.hidden


class ApiGnnEmbedder(BlockEmbedder):
    @staticmethod
    def defaults(config: TrainConfig, nodes: int) -> dict[str, Any]:
        defaults = DEFAULTS | {"supervised_weight": 0.5, "auto_weight": 0.3, "reg_weight": 0.2}
        paper = {"hidden": 32, "learning_rate": 0.001, "dropout": 0.0, "patience": 10}
        return defaults | paper if config.preset == "paper" else defaults

    def build(self, classes: int | None) -> tuple[nn.Module, int | None]:
        config: Any = self.config
        settings = ApiGnnSettings(
            variant=config.variant,
            paper=config.preset == "paper",
            depth=len(self.fanouts),
            hidden=config.hidden,
            dropout=config.dropout,
            auto_weight=config.auto_weight,
            reg_weight=config.reg_weight,
        )
        return ApiGnn(self.widths, settings), config.hidden


def _by_edges(topology: Topology, nodes: np.ndarray, fanout: int) -> list[np.ndarray]:
    """Runs of nodes with about `CHUNK_EDGES` sampled edges each. There is at least one."""
    degrees = topology.degrees(nodes)
    work = np.cumsum(4 + (degrees if fanout < 0 else np.minimum(degrees, fanout)))
    return np.split(nodes, np.flatnonzero(np.diff(work // CHUNK_EDGES)) + 1)


def _with_neighbors(topology: Topology, nodes: np.ndarray, fanout: int, stream: Key) -> np.ndarray:
    reached = np.zeros(topology.nodes, bool)
    reached[nodes] = True
    for chunk in _by_edges(topology, nodes, fanout) if len(nodes) < topology.nodes else []:
        reached[sample_hop(topology, chunk, fanout, stream)[1]] = True
    return np.flatnonzero(reached).astype(np.int32)
