"""A column's estimates: a row for each node, or for a wide column something that ranks them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from graphfill.models.sampled_softmax import Ranking


@dataclass(frozen=True)
class Votes:
    """Rows in proportion to `votes + floor`."""

    votes: scipy.sparse.csr_array  # [rows, width]
    floor: np.ndarray  # [width]

    def __len__(self) -> int:
        return self.votes.shape[0]

    def __getitem__(self, rows: np.ndarray) -> Votes:
        return Votes(self.votes[rows], self.floor)

    def strongest(self, top: int) -> tuple[Tensor, Tensor]:
        """Only a value with a vote, or one of the `top` commonest, can be among them."""
        commonest = np.argsort(-self.floor, kind="stable")[:top]
        traces = np.full(len(self) * top, 1e-30, np.float32)
        places = np.tile(commonest, len(self)), np.arange(len(self) + 1) * top
        both = self.votes + scipy.sparse.csr_array((traces, *places), self.votes.shape)
        weights, rows = both.data + self.floor[both.indices], both.tocoo().row
        order = np.lexsort((both.indices, -weights, rows))
        picks = order[both.indptr[:-1, None] + np.arange(top)]
        shares = weights[picks] / (self.votes.sum(1) + self.floor.sum())[:, None]
        return torch.from_numpy(shares).float(), torch.from_numpy(both.indices[picks]).long()


Estimate = Tensor | Ranking | Votes


def taken(estimate: Estimate, rows: np.ndarray) -> Estimate:
    return (estimate.cpu() if isinstance(estimate, Tensor) else estimate)[rows]


def strongest(estimate: Estimate, top: int) -> tuple[Tensor, Tensor]:
    """[rows, top] of a discrete column: each row's greatest shares, and their values."""
    if not isinstance(estimate, Tensor):
        return estimate.strongest(top)
    best, values = estimate.topk(top)
    return best / estimate.sum(1, keepdim=True).clamp(min=1e-30), values


def as_rows(estimate: Estimate, width: int) -> np.ndarray:
    if isinstance(estimate, Tensor):
        return estimate.cpu().numpy()
    shares, values = estimate.strongest(width)
    return torch.zeros_like(shares).scatter_(1, values, shares).numpy()
