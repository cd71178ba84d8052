"""Models on sampled blocks: API-GNN and the baselines."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.features.view import View
from graphfill.models.api_gnn import ApiGnn, ApiGnnSettings
from graphfill.models.encoders import Blocks, LayeredEncoder, Stack
from graphfill.runtime.random import key
from graphfill.tasks.embedding.base import DEFAULTS, Embedder
from graphfill.tasks.embedding.layerwise import Hop, Layerwise


class BlockEmbedder(Embedder):
    def sample(self, view: View, seeds: np.ndarray, all_seeds: int, step: int) -> tuple[Any, int]:
        reader = self.readers.training(view)
        stream = key(self.config.seed, "neighbors", step)
        pools = self.config.model == "sage" and view.dense
        inner = self.fanouts[: len(self.fanouts) - pools]
        sample = reader.neighborhood(reader.nodes(seeds), inner, stream)
        edges = sum(len(block.sources) for block in sample.blocks)
        if not pools:
            heads = [len(block.indptr) - 1 for block in sample.blocks]
            columns = [column.with_heads(heads) for column in self.columns(reader, sample.nodes)]
            return Blocks(
                sample.blocks, reader.degrees(sample.nodes), columns, 1 / all_seeds
            ), edges
        # The outermost hop is the largest. Its nodes get neither numbers nor rows of their own.
        indptr, picked = reader.hop(sample.nodes, self.fanouts[-1], key(stream, len(inner)))
        pooled = reader.pooled(sample.nodes, indptr, picked)
        return Blocks(sample.blocks, torch.empty(0), [], 1 / all_seeds, pooled), edges + len(picked)

    def embed(
        self, encoder: LayeredEncoder, view: View, nodes: np.ndarray, quick: bool = False
    ) -> Tensor:
        return encoder.embedding(self.states(encoder, view, nodes, len(self.fanouts), quick))

    def states(
        self, encoder: LayeredEncoder, view: View, nodes: np.ndarray, layers: int, quick: bool
    ) -> Tensor:
        """The nodes' states after some layers."""
        fanouts, stream = self.evaluation(quick)
        hops = [Hop(fanout, key(stream, hop)) for hop, fanout in enumerate(fanouts)][::-1]
        layerwise = Layerwise(encoder, view, partial(self.host_columns, view), self.process_group)
        return layerwise.run(nodes, hops[:layers])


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
