"""Predicting a cell from the other columns of its row. In the paper, rows are whole or blank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.models.layers import Dropout, LongLinear
from graphfill.ops.functional import wide_product
from graphfill.ops.matrix import Matrix, drop_out

KNOTS = 24  # bins of a number's piecewise-linear encoding, which makes thresholds easy to learn
LONG_SET = 16  # values; a set of this mean size gets the full dropout
SLICE_STATES = 1 << 13  # of nodes times targets, that evaluation computes at once
LOG_SPREAD = 3.0  # the bound on the logarithm of a number's predicted error


@dataclass(frozen=True)
class RowFeatures:
    """Some nodes' own cells."""

    columns: list[Matrix]
    # [nodes] from 0 to 1. A column shows to a target where this is below `RowPath.availability`.
    mask_draw: Tensor


class ColumnEmbedding(nn.Module):
    """e = x W + b, of shape [nodes, hidden], and 0 for a blank cell. A set's x has unit length."""

    knots: Tensor

    def __init__(self, stats: ColumnType, hidden: int, dropout: float) -> None:
        super().__init__()
        self.scalar, self.multivalued, width = stats.scalar, stats.multivalued, stats.column.width
        # Dropout suits long sets. In a short one it would remove the only informative value.
        size = float(stats.mean.sum()) if self.multivalued else 0.0
        self.dropout = dropout * min(1, size / LONG_SET)
        std = 0.3 if stats.discrete else 0.3 * (width + KNOTS) ** -0.5
        self.weight = nn.Parameter(std * torch.randn(width + KNOTS * self.scalar, hidden))
        self.present = nn.Parameter(torch.zeros(hidden))
        self.register_buffer("knots", torch.linspace(-2.5, 2.5, KNOTS), persistent=False)

    def forward(self, cells: Matrix) -> Tensor:
        if self.scalar:
            value = cells.dense()
            ramps = ((value[:, :1] - self.knots) * (KNOTS / 2.5)).clamp(-1, 1)
            found = torch.cat([value, ramps], 1) @ self.weight
        else:
            found = drop_out(cells, self.dropout, self.training).times(self.weight)
        if self.multivalued:
            found = found * cells.squares().clamp(min=1).rsqrt()[:, None]
        return (found + self.present) * cells.known[:, None]


class RowPath(nn.Module):
    """For each target t, with e_c the embedding of column c and g(p) the output for the prior:

        h_t      = MLP(Σ_{c ≠ t} e_c + W z_a, t)
        output_t = g(p) + γ(h_t) (evidence_t − g(p)) + D_t h_t

    So where the node's own columns settle a cell, the gate γ can turn the neighbours off.
    """

    # [targets, columns]: how often a column is known where the target is blank, over how often
    # where it is known. Held-out cells are scored with as little help as real blanks will have.
    availability: Tensor
    others: Tensor  # [targets, columns] bool: all but the target itself

    def __init__(
        self,
        column_stats: Sequence[ColumnType],
        targets: Sequence[int],
        widths: Sequence[int],
        hidden: int,
        latent: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(
            ColumnEmbedding(stats, hidden, dropout) for stats in column_stats
        )
        self.project_code = nn.Linear(latent, hidden)
        # FiLM: a scale and a shift for each target.
        self.film = nn.Parameter(
            torch.stack([torch.ones(len(targets), hidden), torch.zeros(len(targets), hidden)])
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                LongLinear(hidden, 2 * hidden),
                nn.SiLU(),
                Dropout(dropout / 5),
                LongLinear(2 * hidden, hidden),
            )
            for _ in range(2)
        )
        # In each, the last row is the bias.
        self.outputs = nn.ParameterList(torch.zeros(hidden + 1, width) for width in widths)
        self.gates = nn.Parameter(torch.zeros(len(targets), hidden + 1))
        self.spreads = nn.Parameter(torch.zeros(len(targets), hidden + 1))
        self.cell_dropout = dropout / 10  # the probability that training hides a known cell
        self.register_buffer("availability", torch.ones(len(targets), len(column_stats)))
        self.register_buffer(
            "others", ~torch.eye(len(column_stats), dtype=torch.bool)[[*targets]], persistent=False
        )

    def forward(
        self, row: RowFeatures, z_a: Tensor, evidence: Sequence[Tensor], priors: Sequence[Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        """Each target's output, and [targets, nodes] the expected size of a number's error."""
        embedded = torch.stack(
            [embed(cells) for embed, cells in zip(self.embeddings, row.columns)], 1
        )
        # Without gradients to keep, a few nodes at a time take far less memory for many columns.
        step = len(z_a) if torch.is_grad_enabled() else SLICE_STATES // len(self.others)
        slices = zip(*(rows.split(max(1, step)) for rows in (embedded, row.mask_draw, z_a)))
        states = torch.cat([self._states(*rows) for rows in slices], 1)
        gates = 1 + 0.3 * torch.linalg.vecdot(states, self.gates[:, None])
        outputs = []
        for prior, gate, found, state, weight in zip(priors, gates, evidence, states, self.outputs):
            gated = torch.addcmul(prior, gate[:, None], found.detach() - prior)
            outputs.append(gated + wide_product(state / 3, weight))
        log_spreads = 0.3 * torch.linalg.vecdot(states.detach(), self.spreads[:, None])
        return outputs, (LOG_SPREAD * (log_spreads / LOG_SPREAD).tanh()).exp()

    def _states(self, embedded: Tensor, mask_draw: Tensor, z_a: Tensor) -> Tensor:
        """[targets, nodes, hidden + 1]: h_t, and a 1 for the bias."""
        shown = (mask_draw[:, None, None] < self.availability) & self.others
        if self.training and self.cell_dropout:
            shown &= torch.rand_like(shown[:, :1], dtype=embedded.dtype) >= self.cell_dropout
        h = shown.to(embedded.dtype) @ embedded + self.project_code(z_a)[:, None]
        h = h * self.film[0] + self.film[1]
        for block in self.blocks:
            h = h + block(h)
        return F.pad(h, (0, 1), value=1).transpose(0, 1)
