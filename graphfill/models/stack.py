"""The models `mlp`, `gcn`, `sage` and `gat`: a stack of layers of one kind."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from torch import Tensor, nn

from graphfill.models.layered import LayeredEncoder
from graphfill.models.layers import GAT, GCN, SAGE, Dropout, GraphLayer, SelfOnly
from graphfill.models.predictor import Setup
from graphfill.models.supervised.config import EncoderConfig
from graphfill.ops.matrix import Matrix, drop_out
from graphfill.sampler.fetch import input_widths
from graphfill.sampler.samplers import NeighborSampler
from graphfill.sampler.subgraph import Block


class Stack(LayeredEncoder):
    """h⁰ = x, and h^(l+1) = ELU(layer_l(dropout(h^l))), of shape [nodes, width]."""

    def __init__(self, layers: Sequence[GraphLayer], dropout: float) -> None:
        super().__init__()
        self.layers = cast(Sequence[GraphLayer], nn.ModuleList(layers))
        self.dropout, self.width = Dropout(dropout), len(layers[-1].bias)
        self.aggregates_by_mean = isinstance(layers[0], SAGE)
        self.replayable = all(type(layer) in (SelfOnly, GCN, SAGE, GAT) for layer in layers)

    def layer(
        self,
        depth: int,
        state: Tensor | None,
        columns: list[Matrix],
        block: Block,
        degrees: Tensor | None,
    ) -> Tensor:
        dropped = (drop_out(column, self.dropout.p, self.training) for column in columns)
        inputs = list(dropped) if state is None else state
        return self.layers[depth].activated(inputs, block, degrees, self._dropout_after(depth))

    def pooled_layer(self, depth: int, pooled: Tensor) -> Tensor:
        layer = self.layers[depth]
        assert isinstance(layer, SAGE)
        pooled = pooled if depth else self.dropout(pooled)
        return layer.activated_from_pooled(pooled, self._dropout_after(depth))

    def _dropout_after(self, depth: int) -> float:
        return self.dropout.p * (self.training and depth < len(self.layers) - 1)


@dataclass(frozen=True, kw_only=True)
class StackConfig(EncoderConfig):
    @abstractmethod
    def layer(self, width_in: int) -> GraphLayer:
        """One layer, whose output is `hidden` wide."""

    def build_encoder(self, setup: Setup) -> Stack:
        widths = [sum(input_widths(setup.column_stats)), *[self.hidden] * (len(self.fanouts) - 1)]
        return Stack([self.layer(width) for width in widths], self.dropout)


@dataclass(frozen=True, kw_only=True)
class MlpConfig(StackConfig):
    def layer(self, width_in: int) -> GraphLayer:
        return SelfOnly(width_in, self.hidden)

    def build_sampler(self, setup: Setup) -> NeighborSampler:
        return NeighborSampler([0] * len(self.fanouts))


@dataclass(frozen=True, kw_only=True)
class GcnConfig(StackConfig):
    def layer(self, width_in: int) -> GraphLayer:
        return GCN(width_in, self.hidden)


@dataclass(frozen=True, kw_only=True)
class SageConfig(StackConfig):
    def layer(self, width_in: int) -> GraphLayer:
        return SAGE(width_in, self.hidden)

    def build_sampler(self, setup: Setup) -> NeighborSampler:
        return NeighborSampler(self.fanouts, pool_outer_hop=True)


@dataclass(frozen=True, kw_only=True)
class GatConfig(StackConfig):
    heads: int = 4  # or fewer, so that they divide `hidden`

    def layer(self, width_in: int) -> GraphLayer:
        return GAT(width_in, self.hidden, math.gcd(self.heads, self.hidden))
