"""The walk encoder: a node's structure, described by the known nodes around it.

It has no weight for any node, so it serves nodes that training never saw.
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
from graphfill.sampler.walks import BANDS

TRAITS = 4  # of a node: see `WalkEncoder.forward`


@dataclass(frozen=True)
class Context:
    """What the walks from n nodes found, K entries each."""

    index: Tensor  # [n, K] int32: each entry's row among the visited nodes
    visits: Tensor  # [n, K, BANDS] int16
    walks: int
    degrees: Tensor  # [n] float
    visited_degrees: Tensor  # [visited] float
    columns: list[Matrix]  # [visited, width] each
    shift: float  # see `SampledSoftmax.given`; the same on all workers


@dataclass(frozen=True)
class Reach:
    """How strongly each entry of a context bears on its node."""

    bands: Tensor  # [n, K, BANDS]: visits per walk, times √(own degree / visited degree)
    weights: Tensor  # [n, K]: their sum, with far bands discounted


@dataclass(frozen=True)
class Summary:
    """One column over the contexts, before anything is learned."""

    rows: Matrix | Shortlist  # [visited, width]
    weights: Tensor  # [n, K]: the reach, and 0 where the entry's cell is blank
    row_scales: Tensor  # [visited]: makes each set's row sum to 1
    surplus: Tensor  # [n, width]: Σ_k weights_k (x_k − prior)


def measure_reach(context: Context) -> Reach:
    ratio = context.degrees[:, None] / context.visited_degrees[context.index].clamp(min=1)
    bands = context.visits * (ratio.sqrt() / context.walks)[..., None]
    return Reach(bands, bands @ (1 / torch.arange(1, BANDS + 1, device=bands.device)))


class ColumnReader(nn.Module):
    """Pools one column over the contexts, and projects how it differs from the prior."""

    prior: Tensor

    def __init__(self, stats: ColumnType, hidden: int, width: int | None = None) -> None:
        super().__init__()
        likelihood, width = stats.likelihood(), width or stats.column.width
        self.discrete, self.logarithmic = stats.discrete, likelihood.logarithmic
        self.register_buffer("prior", likelihood.prior, persistent=False)
        bound = max(width, 16) ** -0.5
        self.weight = nn.Parameter(torch.empty(width, hidden).uniform_(-bound, bound))

    def embed(self, cells: Matrix) -> Matrix:
        """Some nodes' own cells, as the other encoders take them."""
        return cells

    def summarize(self, rows: Matrix, index: Tensor, reach: Reach) -> Summary:
        weights = reach.weights * rows.known[index]
        scales = 1 / rows.squares().clamp(min=1) if self.discrete else rows.known.float()
        shares = weights * scales[index]
        narrowed = self._narrow(rows, index, shares)
        pooled = narrowed.pool(index, shares[:, None])
        prior = narrowed.at(self.prior, len(index))
        surplus = pooled[:, 0].addcmul_(weights.sum(1, keepdim=True), prior, value=-1)
        return Summary(narrowed, weights, scales, surplus)

    def forward(self, summary: Summary, dropout: nn.Module) -> Tensor:
        if self.logarithmic:  # the direction alone, with common values damped
            damping = summary.rows.at(self.prior.rsqrt(), len(summary.surplus))
            deviation = 4 * F.normalize(summary.surplus * damping, dim=1)
        else:
            mass = summary.weights.sum(1, keepdim=True) + 0.05
            deviation = summary.surplus * (min(1, 8 / len(self.prior) ** 0.5) / mass)
        return self._project(dropout(deviation), summary)

    def _narrow(self, rows: Matrix, index: Tensor, weights: Tensor) -> Matrix | Shortlist:
        return rows

    def _project(self, deviation: Tensor, summary: Summary) -> Tensor:
        return wide_product(deviation, self.weight)


class WalkEncoder(nn.Module):
    """E_A. It is linear in the pooled columns, which overfits least when few nodes are known."""

    def __init__(
        self, readers: Sequence[ColumnReader], hidden: int, latent: int, dropout: float
    ) -> None:
        super().__init__()
        self.readers = nn.ModuleList(readers)
        self.read_traits = nn.Linear(TRAITS, hidden, bias=False)
        nn.init.normal_(self.read_traits.weight, std=0.02)
        self.output = nn.Linear(hidden, latent)
        self.dropout = Dropout(dropout)

    def forward(self, context: Context) -> tuple[Tensor, Reach, list[Summary]]:
        reach = measure_reach(context)
        degrees, mass = context.degrees, reach.weights.sum(1)
        traits = [degrees.log1p() / 2, (degrees == 0).float(), mass, (mass == 0).float()]
        hidden = self.read_traits(torch.stack(traits, 1))
        summaries = []
        for reader, rows in zip(self.readers, context.columns):
            assert isinstance(reader, ColumnReader)
            summaries.append(reader.summarize(rows, context.index, reach))
            hidden = hidden + reader(summaries[-1], self.dropout)
        return self.output(self.dropout(hidden)), reach, summaries
