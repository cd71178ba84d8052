"""From two nodes' embeddings to the log-odds of an edge."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.models.layers import Dropout, mlp
from graphfill.ops.functional import paired_dots
from graphfill.ops.matrix import Matrix
from graphfill.sampler.fetch import Batch
from graphfill.sampler.overlap import OVERLAPS
from graphfill.sampler.pair_sampler import PairContexts

HIDDEN = 64


class LinkHead(nn.Module):
    """A symmetric function of two embeddings [pairs, width]. It gives [2, pairs]: a base, which is
    the log-odds without the embeddings, and the correction that they add to it."""

    has_base = False  # if so it reads the pairs' contexts, and otherwise the base is 0


def _with_zero_base(log_odds: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(log_odds), log_odds])


class DotHead(LinkHead):
    """SAT's: MLP(h_u) · MLP(h_v)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.decode = mlp(width, HIDDEN, HIDDEN)

    def forward(self, first: Tensor, second: Tensor, pairs: None) -> Tensor:
        return _with_zero_base((self.decode(first) * self.decode(second)).sum(1))


class ConcatHead(LinkHead):
    """API-GNN's, made symmetric: (MLP(h_u ‖ h_v) + MLP(h_v ‖ h_u)) / 2."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = mlp(2 * width, HIDDEN, 1)

    def forward(self, first: Tensor, second: Tensor, pairs: None) -> Tensor:
        orders = torch.stack([torch.cat([first, second], 1), torch.cat([second, first], 1)])
        return _with_zero_base(self.score(orders).mean(0)[:, 0])


class Similarity(nn.Module):
    """[pairs, FEATURES]: the cosine between two nodes' cells in one column, the cosine between
    their contexts' cells, and how many of those are known. Values are centred and weighted by
    −log frequency, as in TF-IDF. Embeddings lose the rare values, which say most about an edge.
    """

    FEATURES = 6
    mean: Tensor
    idf: Tensor

    def __init__(self, stats: ColumnType) -> None:
        super().__init__()
        mean = torch.tensor(stats.mean)
        idf = -(0.99 * mean + 1e-6).log() if stats.discrete else torch.ones_like(mean)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("idf", idf, persistent=False)

    @torch.no_grad()
    def forward(self, rows: Matrix, contexts: PairContexts) -> Tensor:
        weights = contexts.weights * rows.known[contexts.index]
        self_only = F.pad(weights[:, :1], (0, weights.shape[1] - 1))
        weights = torch.stack([self_only, weights], 1)  # [nodes, 2, K]
        mass = weights.sum(2, keepdim=True)
        profiles = (
            rows.pool(contexts.index, weights).addcmul_(mass, self.mean, value=-1).mul_(self.idf)
        )
        lengths = torch.linalg.vector_norm(profiles, dim=2).clamp(min=1e-6)
        first, second = contexts.ends
        by_node = profiles.flatten(0, 1)
        cosines = [
            paired_dots(by_node, 2 * first + part, 2 * second + part)
            / (lengths[first, part] * lengths[second, part])
            for part in (0, 1)
        ]
        masses = torch.stack([mass[first], mass[second]])[..., 0].sqrt()  # how much is known
        return torch.cat([(8 * torch.stack(cosines, 1)).asinh(), *masses.aminmax(dim=0)], 1)


class OverlapHead(LinkHead):
    """The default. Counting common neighbours is hard to beat, and message passing cannot count
    them, so the head gets such counts as inputs:

        s          = MLP(overlaps ‖ similarities)
        base       = w · s
        correction = MLP(h_u ⊙ h_v ‖ h_u + h_v ‖ s)
    """

    has_base = True

    def __init__(self, width: int, column_stats: Sequence[ColumnType], dropout: float) -> None:
        super().__init__()
        self.similarities = nn.ModuleList(map(Similarity, column_stats))
        features = OVERLAPS + Similarity.FEATURES * len(column_stats)
        self.hidden = nn.Sequential(
            nn.Linear(features, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()
        )
        self.score = nn.Linear(HIDDEN, 1)
        self.correct = nn.Sequential(Dropout(dropout), mlp(2 * width + HIDDEN, HIDDEN, 1))

    def forward(self, first: Tensor, second: Tensor, pairs: Batch[PairContexts]) -> Tensor:
        similarities = [
            similarity(rows, pairs.sample)
            for similarity, rows in zip(self.similarities, pairs.columns)
        ]
        hidden = self.hidden(torch.cat([pairs.sample.overlaps, *similarities], 1))
        correction = self.correct(torch.cat([first * second, first + second, hidden.detach()], 1))
        return torch.stack([self.score(hidden)[:, 0], correction[:, 0]])
