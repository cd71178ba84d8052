"""From two nodes' embeddings to the log-odds of an edge.

Each head is symmetric, and gives [2, pairs]: the log-odds without embeddings, and what they add.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.models.layers import Dropout, mlp
from graphfill.ops.functional import paired_dots
from graphfill.ops.matrix import Matrix
from graphfill.sampler.overlap import OVERLAPS

HIDDEN = 64


@dataclass(frozen=True)
class PairFeatures:
    """What the default head knows of some pairs, beside the embeddings."""

    overlaps: Tensor  # [pairs, OVERLAPS]
    ends: Tensor  # [2, pairs]: places among the pairs' distinct nodes
    index: Tensor  # [distinct nodes, K]: rows of the columns, each node's own first
    weights: Tensor  # [distinct nodes, K]
    columns: list[Matrix]


def _all_correction(log_odds: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(log_odds), log_odds])


class DotHead(nn.Module):
    """SAT's: an inner product."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.decode = mlp(width, HIDDEN, HIDDEN)

    def forward(self, first: Tensor, second: Tensor, pair_features: None) -> Tensor:
        return _all_correction((self.decode(first) * self.decode(second)).sum(1))


class ConcatHead(nn.Module):
    """API-GNN's: an MLP on the two side by side, here in both orders."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = mlp(2 * width, HIDDEN, 1)

    def forward(self, first: Tensor, second: Tensor, pair_features: None) -> Tensor:
        orders = torch.stack([torch.cat([first, second], 1), torch.cat([second, first], 1)])
        return _all_correction(self.score(orders).mean(0)[:, 0])


class Similarity(nn.Module):
    """How alike two nodes are in one column, at its full width: in their own cells, and in those
    around them. Embeddings lose the rare values, which say most about an edge."""

    FEATURES = 6
    mean: Tensor
    rarity: Tensor

    def __init__(self, stats: ColumnType) -> None:
        super().__init__()
        mean = torch.tensor(stats.mean)
        rarity = -(0.99 * mean + 1e-6).log() if stats.discrete else torch.ones_like(mean)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("rarity", rarity, persistent=False)

    @torch.no_grad()
    def forward(self, rows: Matrix, pair_features: PairFeatures) -> Tensor:
        weights = pair_features.weights * rows.known[pair_features.index]
        own = F.pad(weights[:, :1], (0, weights.shape[1] - 1))
        weights = torch.stack([own, weights], 1)  # [nodes, 2, K]
        mass = weights.sum(2, keepdim=True)
        profiles = (
            rows.pool(pair_features.index, weights)
            .addcmul_(mass, self.mean, value=-1)
            .mul_(self.rarity)
        )
        lengths = torch.linalg.vector_norm(profiles, dim=2).clamp(min=1e-6)
        first, second = pair_features.ends
        by_node = profiles.flatten(0, 1)
        cosines = [
            paired_dots(by_node, 2 * first + part, 2 * second + part)
            / (lengths[first, part] * lengths[second, part])
            for part in (0, 1)
        ]
        masses = torch.stack([mass[first], mass[second]])[..., 0].sqrt()  # how much is known
        return torch.cat([(8 * torch.stack(cosines, 1)).asinh(), *masses.aminmax(dim=0)], 1)


class OverlapHead(nn.Module):
    """The default. Counting common neighbours is hard to beat, and message passing cannot count
    them, so the head is told. The embeddings add a correction, and validation picks its share."""

    def __init__(self, width: int, column_stats: Sequence[ColumnType], dropout: float) -> None:
        super().__init__()
        self.similarities = nn.ModuleList(map(Similarity, column_stats))
        features = OVERLAPS + Similarity.FEATURES * len(column_stats)
        self.hidden = nn.Sequential(
            nn.Linear(features, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()
        )
        self.score = nn.Linear(HIDDEN, 1)
        self.correct = nn.Sequential(Dropout(dropout), mlp(2 * width + HIDDEN, HIDDEN, 1))

    def forward(self, first: Tensor, second: Tensor, pair_features: PairFeatures) -> Tensor:
        alike = [
            similarity(rows, pair_features)
            for similarity, rows in zip(self.similarities, pair_features.columns)
        ]
        hidden = self.hidden(torch.cat([pair_features.overlaps, *alike], 1))
        correction = self.correct(torch.cat([first * second, first + second, hidden.detach()], 1))
        return torch.stack([self.score(hidden)[:, 0], correction[:, 0]])
