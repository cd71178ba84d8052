"""Layers. The graph layers work on sampled blocks, and equal PyG's at full fan-out.

A graph layer maps `h` [sources, width_in] to [destinations, width_out]. With `width_in=None` the
input is already projected, as when it is a learned row per node.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.ops import dropout, entry_rows, weighted_sum
from graphfill.sampler.neighbors import Block


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


def mlp(width_in: int, hidden: int, width_out: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width_in, hidden), nn.ReLU(), Dropout(dropout), nn.Linear(hidden, width_out)
    )


def projection(width_in: int | None, width_out: int) -> nn.Module:
    if width_in is None:
        return nn.Identity()
    linear = nn.Linear(width_in, width_out, bias=False)
    nn.init.xavier_uniform_(linear.weight)
    return linear


class GraphLayer(nn.Module):
    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__()
        self.project = projection(width_in, width_out)
        self.bias = nn.Parameter(torch.zeros(width_out))


class GCN(GraphLayer):
    """h'_i = Σ_{j ∈ N(i) ∪ {i}} W h_j / √((d_i + 1)(d_j + 1))  (Kipf and Welling 2017).

    The degrees are the whole graph's, and the sampled neighbours stand in for those left out.
    """

    def forward(self, h: Tensor, block: Block[Tensor], degrees: Tensor) -> Tensor:
        sampled = block.indptr.diff()
        count, norm = len(sampled), (degrees[:, None] + 1).rsqrt()
        around = weighted_sum(block.indptr, block.sources, norm[block.sources, 0], h)
        stand_in = (degrees[:count] / sampled.clamp(min=1))[:, None]
        return (
            self.project(norm[:count] * (stand_in * around + norm[:count] * h[:count])) + self.bias
        )


class SAGE(GraphLayer):
    """h'_i = W₁ h_i + W₂ mean_{j ∈ N(i)} h_j  (Hamilton et al. 2017)."""

    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__(width_in, width_out)
        self.project_own = projection(width_in, width_out)

    def forward(self, h: Tensor, block: Block[Tensor], degrees: Tensor) -> Tensor:
        sampled = block.indptr.diff()
        total = weighted_sum(block.indptr, block.sources, h.new_ones(len(block.sources)), h)
        mean = total / sampled.clamp(min=1)[:, None]
        return self.project(mean) + self.project_own(h[: len(sampled)]) + self.bias


class GAT(GraphLayer):
    """h'_i = Σ_{j ∈ N(i) ∪ {i}} softmax_j(LeakyReLU(aᵀ[W h_i ‖ W h_j])) W h_j, with one head
    (Veličković et al. 2018)."""

    def __init__(self, width_in: int | None, width_out: int) -> None:
        super().__init__(width_in, width_out)
        self.attention = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width_out, 2)))

    def forward(self, h: Tensor, block: Block[Tensor], degrees: Tensor) -> Tensor:
        h, count = self.project(h), len(block.indptr) - 1
        as_target, as_source = (h @ self.attention).unbind(1)
        targets = entry_rows(block.indptr, len(block.sources))
        edges = F.leaky_relu(as_target[targets] + as_source[block.sources], 0.2)
        own = F.leaky_relu(as_target[:count] + as_source[:count], 0.2)

        peak = own.detach().scatter_reduce(0, targets, edges.detach(), "amax")
        edges, own = (edges - peak[targets]).exp(), (own - peak).exp()
        total = weighted_sum(block.indptr, block.sources, edges, h) + own[:, None] * h[:count]
        return total / own.index_add(0, targets, edges)[:, None] + self.bias


GRAPH_LAYERS: dict[str, type[GraphLayer]] = {"gcn": GCN, "sage": SAGE, "gat": GAT}
