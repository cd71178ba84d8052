"""Layers. The graph layers work on sampled blocks, and equal PyG's at full fan-out.

A graph layer maps `h` [sources, width_in], or the sources' columns, to [destinations, width_out].
With `width_in=None` the input is already projected, as when it is a learned row per node.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.ops.functional import (
    attention,
    dense_layer,
    dropout,
    elu,
    extend_rows,
    long_product,
    mean_and_self,
    weighted_sum,
)
from graphfill.ops.matrix import DenseMatrix, Matrix, side_by_side
from graphfill.sampler.subgraph import Block
from graphfill.store.relation import Relation


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


class LongLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = long_product(input.flatten(0, -2), self.weight.T) + self.bias
        return rows.unflatten(0, input.shape[:-1])


def mlp(width_in: int, hidden: int, width_out: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width_in, hidden), nn.ReLU(), Dropout(dropout), nn.Linear(hidden, width_out)
    )


Inputs = Tensor | list[Matrix]


def degrees_of(topology: Relation, nodes: np.ndarray) -> Tensor:
    """[nodes] float, as the models take them."""
    return torch.from_numpy(topology.degrees(nodes)).float()


class Projection(nn.Module):
    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__()
        shape = width_in or 0, width_out
        self.weight = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape))) if width_in else None
        )

    def forward(self, h: Inputs, aggregate: Callable[[Tensor], Tensor] = lambda h: h) -> Tensor:
        """Project, and apply a linear aggregation, in whichever order is cheaper."""
        if self.weight is None:
            assert isinstance(h, Tensor)
            return aggregate(h)
        if isinstance(h, Tensor):
            return long_product(aggregate(h), self.weight)
        if len(h) == 1 and isinstance(h[0], DenseMatrix):
            return long_product(aggregate(h[0].values), self.weight)
        return aggregate(side_by_side(h, self.weight))


class GraphLayer(nn.Module):
    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__()
        self.project = Projection(width_in, width_out)
        self.bias = nn.Parameter(torch.zeros(width_out))

    def activated(
        self, h: Inputs, block: Block[Tensor], degrees: Tensor, dropout_p: float
    ) -> Tensor:
        """The layer, then ELU, then dropout of this share."""
        return elu(self(h, block, degrees), dropout_p)


class SelfOnly(GraphLayer):
    """h'_i = W h_i: a layer of an MLP, which ignores the edges."""

    def forward(self, h: Inputs, block: Block[Tensor], degrees: Tensor) -> Tensor:
        return self.project(h) + self.bias


class Summing(GraphLayer):
    """A layer in which each node takes a weighted sum of its neighbours and itself."""

    def weights(self, block: Block[Tensor], degrees: Tensor) -> tuple[Tensor, Tensor]:
        """Each edge's, and each destination's own."""
        raise NotImplementedError

    def entries(self, block: Block[Tensor], degrees: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """That sum as a CSR matrix."""
        return *_with_self_loops(block), extend_rows(block.indptr, *self.weights(block, degrees))

    def forward(self, h: Inputs, block: Block[Tensor], degrees: Tensor) -> Tensor:
        return self.project(h, partial(weighted_sum, *self.entries(block, degrees))) + self.bias


class GCN(Summing):
    """h'_i = Σ_{j ∈ N(i) ∪ {i}} W h_j / √((d_i + 1)(d_j + 1))  (Kipf and Welling 2017).

    The degrees are the whole graph's, and the sampled neighbours stand in for those left out.
    """

    def weights(self, block: Block[Tensor], degrees: Tensor) -> tuple[Tensor, Tensor]:
        sampled, norm = block.indptr.diff(), (degrees + 1).rsqrt()
        count = len(sampled)
        stand_in = norm[:count] * degrees[:count] / sampled.clamp(min=1)
        of_edges = stand_in.repeat_interleave(sampled, output_size=len(block.sources))
        return of_edges * norm.index_select(0, block.sources), norm[:count].square()


class SAGE(Summing):
    """h'_i = W₁ h_i + W₂ mean_{j ∈ N(i)} h_j  (Hamilton et al. 2017)."""

    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__(width_in, width_out)
        self.project_self = Projection(width_in, width_out)

    def weights(self, block: Block[Tensor], degrees: Tensor) -> tuple[Tensor, Tensor]:
        sampled = block.indptr.diff()
        of_edges = (1 / sampled).repeat_interleave(sampled, output_size=len(block.sources))
        return of_edges, degrees.new_ones(len(sampled))

    def forward(self, h: Inputs, block: Block[Tensor], degrees: Tensor) -> Tensor:
        count = len(block.indptr) - 1
        of_edges, _ = self.weights(block, degrees)
        mean = partial(weighted_sum, block.indptr, block.sources, of_edges)
        own = h[:count] if isinstance(h, Tensor) else [column.head(count) for column in h]
        return self.project(h, mean) + self.project_self(own) + self.bias

    def activated(
        self, h: Inputs, block: Block[Tensor], degrees: Tensor, dropout_p: float
    ) -> Tensor:
        if isinstance(h, Tensor) and self.project.weight is not None:
            return self.finish(mean_and_self(block.indptr, block.sources, h), dropout_p)
        return super().activated(h, block, degrees, dropout_p)

    def finish(self, pooled: Tensor, dropout_p: float) -> Tensor:
        """`activated`, from the neighbours' mean beside the node's own row."""
        weights: Any = self.project.weight, self.project_self.weight
        return dense_layer(pooled, torch.cat(weights), self.bias, dropout_p)


class GAT(GraphLayer):
    """h'_i = Σ_{j ∈ N(i) ∪ {i}} softmax_j(LeakyReLU(aᵀ[W h_i ‖ W h_j])) W h_j, for each head side
    by side (Veličković et al. 2018)."""

    def __init__(self, width_in: int | None, width_out: int, heads: int = 1) -> None:
        super().__init__(width_in, width_out)
        bound = (6 / (width_out // heads + 2)) ** 0.5
        self.attention = nn.Parameter(
            torch.empty(heads, width_out // heads, 2).uniform_(-bound, bound)
        )

    def forward(self, h: Inputs, block: Block[Tensor], degrees: Tensor) -> Tensor:
        indptr, sources = _with_self_loops(block)
        heads = []
        for x, vectors in zip(self.project(h).chunk(len(self.attention), 1), self.attention):
            x = x.contiguous()
            as_target, as_source = vectors.T @ x.T
            weights = attention(indptr, sources, as_target[: len(indptr) - 1], as_source)
            heads.append(weighted_sum(indptr, sources, weights, x))
        return torch.cat(heads, 1) + self.bias


def _with_self_loops(block: Block[Tensor]) -> tuple[Tensor, Tensor]:
    places = torch.arange(len(block.indptr), dtype=block.sources.dtype, device=block.sources.device)
    return block.indptr + places, extend_rows(block.indptr, block.sources, places[:-1])


GRAPH_LAYERS: dict[str, type[GraphLayer]] = {"gcn": GCN, "sage": SAGE, "gat": GAT}
