"""Encoders that work layer by layer on sampled blocks, and the plain ones among them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from graphfill.models.layers import GAT, GRAPH_LAYERS, Dropout, GraphLayer, SelfOnly
from graphfill.ops.matrix import Matrix, drop_out
from graphfill.sampler.subgraph import Block

GAT_HEADS = 4
Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Blocks:
    """A sample, with what is known of its nodes."""

    blocks: list[Block[Tensor]]
    degrees: Tensor  # [nodes] float
    columns: list[Matrix]  # [nodes, width] each
    seed_weight: float = 0.0  # 1 over the step's seeds on all workers
    # In place of the outermost block and the columns: for each of that block's destinations, the
    # mean of its neighbours' inputs beside its own. Only an encoder that `pools` takes it.
    pooled: Tensor | None = None


class LayeredEncoder(nn.Module, ABC):
    """A node's *state* after one layer is all that the next needs of it, beside its columns."""

    rereads = False  # whether layers after the first read the columns again
    pools = False  # whether a layer needs no more of the neighbours than their mean

    @abstractmethod
    def advance(
        self,
        depth: int,
        state: Tensor | None,
        columns: list[Matrix],
        block: Block[Tensor],
        degrees: Tensor,
    ) -> Tensor:
        """The destinations' state, from the sources'. There is none before the first layer."""

    def advance_pooled(self, depth: int, pooled: Tensor) -> Tensor:
        raise NotImplementedError

    def embedding(self, state: Tensor) -> Tensor:
        return state

    def terms(self, seeds: list[Matrix], seed_weight: float) -> Terms:
        """The encoder's own terms of the loss."""
        return {}

    def forward(self, sample: Blocks) -> tuple[Tensor, Terms]:
        state = None if sample.pooled is None else self.advance_pooled(0, sample.pooled)
        columns = sample.columns
        for depth, block in enumerate(sample.blocks, state is not None):
            state = self.advance(depth, state, columns, block, sample.degrees)
            columns = [column.head(len(state)) for column in columns] if self.rereads else []
        assert state is not None
        return self.embedding(state), self.terms(columns, sample.seed_weight)


class Stack(LayeredEncoder):
    """The baselines `mlp`, `gcn`, `sage` and `gat`: layers of one kind, with ELU between."""

    def __init__(self, name: str, widths: Sequence[int], hidden: int, depth: int, dropout: float):
        super().__init__()

        def layer(width_in: int) -> GraphLayer:
            if name == "gat":
                return GAT(width_in, hidden, math.gcd(GAT_HEADS, hidden))
            return GRAPH_LAYERS.get(name, SelfOnly)(width_in, hidden)

        self.layers: Any = nn.ModuleList(map(layer, [sum(widths), *[hidden] * (depth - 1)]))
        self.dropout, self.pools = Dropout(dropout), name == "sage"

    def advance(
        self,
        depth: int,
        state: Tensor | None,
        columns: list[Matrix],
        block: Block[Tensor],
        degrees: Tensor,
    ) -> Tensor:
        dropped = (drop_out(column, self.dropout.p, self.training) for column in columns)
        inputs = list(dropped) if state is None else state
        return self.layers[depth].activated(inputs, block, degrees, self._dropout_after(depth))

    def advance_pooled(self, depth: int, pooled: Tensor) -> Tensor:
        pooled = pooled if depth else self.dropout(pooled)
        return self.layers[depth].finish(pooled, self._dropout_after(depth))

    def _dropout_after(self, depth: int) -> float:
        return self.dropout.p * (self.training and depth < len(self.layers) - 1)
