"""A column's estimates: a row for each node, or for a wide column something that ranks them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from graphfill.features.types.base import Estimate
from graphfill.models.sampled_softmax import Ranking


@dataclass(frozen=True)
class Votes:
    """Rows in proportion to `votes + floor`, without making them dense."""

    votes: scipy.sparse.csr_array  # [rows, width]
    floor: np.ndarray  # [width]

    def __len__(self) -> int:
        return self.votes.shape[0]

    def __getitem__(self, rows: np.ndarray) -> Votes:
        return Votes(self.votes[rows], self.floor)

    def topk(self, top: int) -> tuple[Tensor, Tensor]:
        """[rows, top]: the greatest probabilities, and their values. Only a value with a vote, or
        one of the `top` commonest, can be among them."""
        commonest = np.argsort(-self.floor, kind="stable")[:top]
        placeholders = np.full(len(self) * top, 1e-30, np.float32)
        pattern = np.tile(commonest, len(self)), np.arange(len(self) + 1) * top
        both = self.votes + scipy.sparse.csr_array((placeholders, *pattern), self.votes.shape)
        weights, rows = both.data + self.floor[both.indices], both.tocoo().row
        order = np.lexsort((both.indices, -weights, rows))
        picks = order[both.indptr[:-1, None] + np.arange(top)]
        probabilities = weights[picks] / (self.votes.sum(1) + self.floor.sum())[:, None]
        return torch.from_numpy(probabilities).float(), torch.from_numpy(both.indices[picks]).long()


RawEstimate = Tensor | Ranking | Votes


def select(estimate: RawEstimate, rows: np.ndarray) -> Estimate:
    """Some of the rows, as a `ColumnType` takes them."""
    chosen = (estimate.cpu() if isinstance(estimate, Tensor) else estimate)[rows]

    def top_k(k: int) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(chosen, Tensor):
            best, values = chosen.topk(k)
            fractions = best / chosen.sum(1, keepdim=True).clamp(min=1e-30)
        else:
            fractions, values = chosen.topk(k)
        return fractions.numpy(), values.numpy()

    return Estimate(chosen.numpy() if isinstance(chosen, Tensor) else None, top_k)
