"""Layers. The graph layers work on sampled blocks, and equal PyG's at full fan-out.

A graph layer maps `h` [sources, width_in], or the sources' columns, to [destinations, width_out].
With `width_in=None` the input is already projected, as when it is a learned row per node.
On a graph with weights, each neighbour's term is also multiplied by `Block.weights`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from graphfill.ops.functional import (
    attention,
    dense_layer,
    dropout,
    elu,
    entry_rows,
    extend_rows,
    long_product,
    mean_and_self,
    reweighted,
    weighted_sum,
)
from graphfill.ops.matrix import DenseMatrix, Matrix, side_by_side
from graphfill.sampler.subgraph import Block


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


class LongLinear(nn.Linear):
    """`nn.Linear`, faster where the rows far outnumber the features."""

    def forward(self, input: Tensor) -> Tensor:
        rows = long_product(input.flatten(0, -2), self.weight.T) + self.bias
        return rows.unflatten(0, input.shape[:-1])


def mlp(width_in: int, hidden: int, width_out: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width_in, hidden), nn.ReLU(), Dropout(dropout), nn.Linear(hidden, width_out)
    )


Inputs = Tensor | list[Matrix]


class Projection(nn.Module):
    """h W, from [rows, width_in] to [rows, width_out]. With no `width_in`, the identity."""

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
        self, h: Inputs, block: Block, degrees: Tensor | None, dropout_p: float
    ) -> Tensor:
        """The layer, then ELU, then dropout with this probability."""
        return elu(self(h, block, degrees), dropout_p)


class SelfOnly(GraphLayer):
    """h'_i = W h_i: a layer of an MLP, which ignores the edges."""

    def forward(self, h: Inputs, block: Block, degrees: Tensor | None) -> Tensor:
        return self.project(h) + self.bias


class WeightedSumLayer(GraphLayer):
    """A layer in which each node takes a weighted sum of its neighbours and itself."""

    def weights(self, block: Block, degrees: Tensor | None) -> tuple[Tensor, Tensor]:
        """Of each edge [edges], and of each self-loop [destinations]."""
        raise NotImplementedError

    def entries(self, block: Block, degrees: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """That sum as a CSR matrix."""
        return *_with_self_loops(block), extend_rows(block.indptr, *self.weights(block, degrees))

    def forward(self, h: Inputs, block: Block, degrees: Tensor | None) -> Tensor:
        return self.project(h, partial(weighted_sum, *self.entries(block, degrees))) + self.bias


class GCN(WeightedSumLayer):
    """h'_i = Σ_{j ∈ N(i) ∪ {i}} W h_j / √((d_i + 1)(d_j + 1))  (Kipf and Welling 2017).

    The degrees are the whole graph's, and the sampled neighbours are scaled up to match them.
    """

    def weights(self, block: Block, degrees: Tensor | None) -> tuple[Tensor, Tensor]:
        assert degrees is not None
        sampled, norm = block.indptr.diff(), (degrees + 1).rsqrt()
        count = len(sampled)
        rescaled = norm[:count] * degrees[:count] / sampled.clamp(min=1)
        edge_weights = on_edges(rescaled, block)
        edge_weights = _weighted(edge_weights, block) * norm.index_select(0, block.sources)
        return edge_weights, norm[:count].square()


class SAGE(WeightedSumLayer):
    """h'_i = W₁ h_i + W₂ mean_{j ∈ N(i)} h_j  (Hamilton et al. 2017)."""

    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__(width_in, width_out)
        self.project_self = Projection(width_in, width_out)

    def weights(self, block: Block, degrees: Tensor | None) -> tuple[Tensor, Tensor]:
        sampled = block.indptr.diff()
        edge_weights = on_edges(1 / sampled.clamp(min=1), block)
        return _weighted(edge_weights, block), edge_weights.new_ones(len(sampled))

    def forward(self, h: Inputs, block: Block, degrees: Tensor | None) -> Tensor:
        count = block.destinations
        edge_weights, _ = self.weights(block, degrees)
        mean = partial(weighted_sum, block.indptr, block.sources, edge_weights)
        h_self = h[:count] if isinstance(h, Tensor) else [column.head(count) for column in h]
        return self.project(h, mean) + self.project_self(h_self) + self.bias

    def activated(
        self, h: Inputs, block: Block, degrees: Tensor | None, dropout_p: float
    ) -> Tensor:
        if isinstance(h, Tensor) and self.project.weight is not None and block.weights is None:
            return self.activated_from_pooled(
                mean_and_self(block.indptr, block.sources, h), dropout_p
            )
        return super().activated(h, block, degrees, dropout_p)

    def activated_from_pooled(self, pooled: Tensor, dropout_p: float) -> Tensor:
        """`activated`, from the neighbours' mean beside the node's row: [nodes, 2 × width_in]."""
        mean_weight, self_weight = self.project.weight, self.project_self.weight
        assert mean_weight is not None and self_weight is not None
        return dense_layer(pooled, torch.cat([mean_weight, self_weight]), self.bias, dropout_p)


class GAT(GraphLayer):
    """h'_i = Σ_{j ∈ N(i) ∪ {i}} softmax_j(LeakyReLU(aᵀ[W h_i ‖ W h_j])) W h_j, for each head side
    by side (Veličković et al. 2018)."""

    def __init__(self, width_in: int | None, width_out: int, heads: int = 1) -> None:
        super().__init__(width_in, width_out)
        bound = (6 / (width_out // heads + 2)) ** 0.5
        self.attention = nn.Parameter(
            torch.empty(heads, width_out // heads, 2).uniform_(-bound, bound)
        )

    def forward(self, h: Inputs, block: Block, degrees: Tensor | None) -> Tensor:
        indptr, sources = _with_self_loops(block)
        heads = []
        for x, vectors in zip(self.project(h).chunk(len(self.attention), 1), self.attention):
            x = x.contiguous()
            as_target, as_source = vectors.T @ x.T
            weights = attention(indptr, sources, as_target[: len(indptr) - 1], as_source)
            if block.weights is not None:
                loops = block.weights.new_ones(block.destinations)
                weights = reweighted(
                    indptr, weights, extend_rows(block.indptr, block.weights, loops)
                )
            heads.append(weighted_sum(indptr, sources, weights, x))
        return torch.cat(heads, 1) + self.bias


def on_edges(by_destination: Tensor, block: Block) -> Tensor:
    """[edges]: each edge's destination's value."""
    return by_destination.index_select(0, entry_rows(block.indptr, len(block.sources)))


def _weighted(coefficients: Tensor, block: Block) -> Tensor:
    return coefficients if block.weights is None else coefficients * block.weights


def _with_self_loops(block: Block) -> tuple[Tensor, Tensor]:
    loops = torch.arange(len(block.indptr), dtype=block.sources.dtype, device=block.sources.device)
    return block.indptr + loops, extend_rows(block.indptr, block.sources, loops[:-1])


GRAPH_LAYERS: dict[str, type[GraphLayer]] = {"gcn": GCN, "sage": SAGE, "gat": GAT}
