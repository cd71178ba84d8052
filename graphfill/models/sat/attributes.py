"""SAT's encoder and decoder of attributes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.models.layers import Dropout
from graphfill.ops.functional import wide_product
from graphfill.ops.matrix import Matrix, drop_out, side_by_side

LATENT = 64  # the width of both codes


class AttributeEncoder(nn.Module):
    """E_X: z_x = W₂ ReLU(W₁ x), from a node's cells to [nodes, LATENT]."""

    def __init__(self, column_stats: Sequence[ColumnType], hidden: int, dropout: float) -> None:
        super().__init__()
        width = sum(stats.column.width for stats in column_stats)
        self.weight = nn.Parameter(torch.empty(width, hidden).uniform_(-1, 1) * width**-0.5)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.output = nn.Sequential(nn.ReLU(), Dropout(dropout), nn.Linear(hidden, LATENT))
        self.dropout = dropout

    def forward(self, columns: list[Matrix]) -> Tensor:
        inputs = [drop_out(column, self.dropout, self.training) for column in columns]
        return self.output(side_by_side(inputs, self.weight) + self.bias)


class AttributeDecoder(nn.Module):
    """D_X: W_t ReLU(W z), from codes [nodes, LATENT] to [nodes, width] for each target column t.

    If it is `residual`, its output is added to `Evidence`'s.
    """

    def __init__(self, widths: list[int], hidden: int, dropout: float, residual: bool) -> None:
        super().__init__()
        # A residual starts at zero, and is linear like the walk encoder.
        activation = nn.Identity() if residual else nn.ReLU()
        self.hidden = nn.Sequential(nn.Linear(LATENT, hidden), activation, Dropout(dropout))
        bound = 0 if residual else hidden**-0.5
        # Each one's last row is its bias.
        self.outputs = nn.ParameterList(
            torch.empty(hidden + 1, w).uniform_(-bound, bound) for w in widths
        )

    def forward(self, codes: Tensor) -> list[Tensor]:
        hidden = F.pad(self.hidden(codes), (0, 1), value=1)
        return [wide_product(hidden, weight) for weight in self.outputs]
