"""The walk encoder: a node's structure, described by the known nodes around it.

It has no embedding for any node, so it serves nodes that training never saw.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.models.layers import Dropout
from graphfill.ops.functional import wide_product
from graphfill.ops.matrix import Matrix
from graphfill.ops.shortlist import Shortlist
from graphfill.sampler.subgraph import WalkContexts
from graphfill.sampler.walks import BANDS

# Of a seed: its degree, its context's total weight, and whether each of those is 0.
STRUCTURAL_FEATURES = 4


@dataclass(frozen=True)
class VisitWeights:
    """The weight of each of the K entries in n seeds' contexts. A *band* is a range of steps."""

    bands: Tensor  # [n, K, BANDS]: visits per walk, times √(seed's degree / entry's degree)
    weights: Tensor  # [n, K]: their sum, with band b divided by b + 1


@dataclass(frozen=True)
class PooledColumn:
    """One column pooled over the contexts. No learned weight goes into it."""

    rows: Matrix | Shortlist  # [context nodes, width]
    weights: Tensor  # [n, K]: `VisitWeights.weights`, and 0 where the entry's cell is blank
    row_scales: Tensor  # [context nodes]: makes each set's row sum to 1
    centered_sum: Tensor  # [n, width]: Σ_k weights_k (x_k − prior)


def weigh_visits(context: WalkContexts) -> VisitWeights:
    ratio = context.seed_degrees[:, None] / context.degrees[context.index].clamp(min=1)
    bands = context.visits * (ratio.sqrt() / context.walks)[..., None]
    return VisitWeights(bands, bands @ (1 / torch.arange(1, BANDS + 1, device=bands.device)))


class ColumnPooling(nn.Module):
    """W normalize(Σ_k w_k (x_k − p)): one column's cells x_k in a context, less their prior p,
    weighted by the visits and projected to [seeds, hidden]."""

    prior: Tensor

    def __init__(self, stats: ColumnType, hidden: int, width: int | None = None) -> None:
        super().__init__()
        likelihood, width = stats.likelihood(), width or stats.column.width
        self.discrete, self.logarithmic = stats.discrete, likelihood.logarithmic
        self.register_buffer("prior", likelihood.prior, persistent=False)
        bound = max(width, 16) ** -0.5
        self.weight = nn.Parameter(torch.empty(width, hidden).uniform_(-bound, bound))

    def embed(self, cells: Matrix) -> Matrix:
        """Cells as the attribute encoder and the row path take them."""
        return cells

    def pool(self, rows: Matrix, index: Tensor, visits: VisitWeights) -> PooledColumn:
        weights = visits.weights * rows.known[index]
        scales = 1 / rows.squares().clamp(min=1) if self.discrete else rows.known.float()
        scaled = weights * scales[index]
        kept = self._shortlist(rows, index, scaled)
        pooled = kept.pool(index, scaled[:, None])
        prior = kept.at(self.prior, len(index))
        centered_sum = pooled[:, 0].addcmul_(weights.sum(1, keepdim=True), prior, value=-1)
        return PooledColumn(kept, weights, scales, centered_sum)

    def forward(self, column_pool: PooledColumn, dropout: nn.Module) -> Tensor:
        if self.logarithmic:  # the direction alone, with common values damped
            damping = column_pool.rows.at(self.prior.rsqrt(), len(column_pool.centered_sum))
            deviation = 4 * F.normalize(column_pool.centered_sum * damping, dim=1)
        else:
            mass = column_pool.weights.sum(1, keepdim=True) + 0.05
            deviation = column_pool.centered_sum * (min(1, 8 / len(self.prior) ** 0.5) / mass)
        return self._project(dropout(deviation), column_pool)

    def _shortlist(self, rows: Matrix, index: Tensor, weights: Tensor) -> Matrix | Shortlist:
        return rows

    def _project(self, deviation: Tensor, column_pool: PooledColumn) -> Tensor:
        return wide_product(deviation, self.weight)


class WalkEncoder(nn.Module):
    """E_A: z_a = W (W_s s + Σ_c pooling_c), of shape [seeds, latent], for structural features s
    and columns c. Being linear in the pooled columns overfits least when few nodes are known."""

    def __init__(
        self, poolings: Sequence[ColumnPooling], hidden: int, latent: int, dropout: float
    ) -> None:
        super().__init__()
        self.poolings = nn.ModuleList(poolings)
        self.project_structural = nn.Linear(STRUCTURAL_FEATURES, hidden, bias=False)
        nn.init.normal_(self.project_structural.weight, std=0.02)
        self.output = nn.Linear(hidden, latent)
        self.dropout = Dropout(dropout)

    def forward(
        self, context: WalkContexts, columns: list[Matrix]
    ) -> tuple[Tensor, VisitWeights, list[PooledColumn]]:
        visits = weigh_visits(context)
        degrees, mass = context.seed_degrees, visits.weights.sum(1)
        structural = [degrees.log1p() / 2, (degrees == 0).float(), mass, (mass == 0).float()]
        hidden = self.project_structural(torch.stack(structural, 1))
        column_pools = []
        for pooling, rows in zip(self.poolings, columns):
            assert isinstance(pooling, ColumnPooling)
            column_pools.append(pooling.pool(rows, context.index, visits))
            hidden = hidden + pooling(column_pools[-1], self.dropout)
        return self.output(self.dropout(hidden)), visits, column_pools
