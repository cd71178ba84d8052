"""The direct path from a node's context to one of its columns.

A code of 64 numbers cannot carry which rare values the neighbours have. So this path pools their
rows at full width, and SAT's decoder adds a correction to it. It has under a thousand weights,
none of which belongs to a value or to a node.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.sat.walk import Context, Reach, Summary
from graphfill.ops.likelihoods import Likelihood
from graphfill.ops.matrix import Matrix
from graphfill.sampler.walks import BANDS

HEADS = 2
COMMONNESS = 0.2  # scales log p as an input


@dataclass(frozen=True)
class Pools:
    """The parts of `Evidence`'s equation, in which e_h is `pooled + smoothing · p`."""

    pooled: Tensor  # [n, HEADS, width]
    smoothing: Tensor  # [n, HEADS, 1]
    factors: Tensor  # [n, 2, HEADS]: b and c
    gamma: Tensor  # [n, 1]
    delta: Tensor  # [n, 1]


class SharedMlp(nn.Module):
    """A small MLP that starts near zero. Columns share it, and each has only its own biases, so
    that a column with few known cells learns from the others."""

    def __init__(self, width_in: int, hidden: int, width_out: int, columns: int) -> None:
        super().__init__()
        self.first = nn.Linear(width_in, hidden)
        self.last = nn.Linear(hidden, width_out)
        self.last.weight.data *= 0.1
        self.last.bias.data.zero_()
        self.biases = nn.Parameter(torch.zeros(columns, hidden))

    def forward(self, inputs: Tensor, column: int) -> Tensor:
        hidden = F.linear(inputs, self.first.weight, self.first.bias + self.biases[column])
        return self.last(F.silu(hidden))


def evidence_for(
    likelihoods: Sequence[Likelihood], kinds: Sequence[type[Evidence]]
) -> nn.ModuleList:
    """One for each column. Those with the same kind of likelihood share their judges."""
    judges = {
        kind: (
            SharedMlp(BANDS + 6, 16, HEADS, len(likelihoods)),
            SharedMlp(BANDS + 4, 32, 3 * HEADS + 2, len(likelihoods)),
        )
        for kind in dict.fromkeys(map(type, likelihoods))
    }
    return nn.ModuleList(
        kind(likelihood, *judges[type(likelihood)], column)
        for column, (likelihood, kind) in enumerate(zip(likelihoods, kinds))
    )


class Evidence(nn.Module):
    """With g the likelihood's link, p its prior, and x_k the context's rows:

        w_hk   = reach_k ^ s_h · exp(attention_h(entry k))
        e_h    = (Σ_k w_hk x_k + α_h p) / (Σ_k w_hk + α_h)
        output = (1 + γ) g(p) + δ + Σ_h (b_h + c_h · commonness) (g(e_h) − g(p))

    A gate reads how much the walks found, and sets α, b, c, γ and δ for each node. Where the
    neighbours say nothing it falls back on the prior, and b may be negative where they mislead.
    """

    prior: Tensor  # [width]
    commonness: Tensor  # [width]: log p, centred

    def __init__(
        self, likelihood: Likelihood, attention: SharedMlp, gate: SharedMlp, column: int
    ) -> None:
        super().__init__()
        self.logarithmic, self.cell_share = likelihood.logarithmic, likelihood.cell_share
        self.attention, self.gate, self.column = attention, gate, column
        self.reach_exponent = nn.Parameter(torch.linspace(1, 0.5, HEADS))

        prior = likelihood.prior
        mass = prior.abs() + 1e-6 * prior.abs().max() + 1e-12
        commonness = COMMONNESS * (mass.log() - mass.log() @ mass / mass.sum())
        self.register_buffer("prior", prior, persistent=False)
        self.register_buffer("commonness", commonness, persistent=False)

    def forward(
        self, context: Context, reach: Reach, summary: Summary, count: int, own: Matrix | None
    ) -> Tensor:
        """[count, width]: the output for the first `count` nodes of the context. In training,
        `own` has their true cells."""
        index = context.index[:count]
        log_reach = (summary.weights[:count] + 1e-9).log()
        entries, nodes = self._describe(context, reach, summary, count)
        scores = (
            self.attention(entries, self.column).mT
            + self.reach_exponent[:, None] * log_reach[:, None]
        )
        weights = scores.clamp(max=20).exp() * (summary.weights[:count, None] > 0)

        log_alpha, slope, tilt, rest = self.gate(nodes, self.column).split(HEADS, dim=1)
        alpha = log_alpha.clamp(-12, 12).exp()[..., None]
        total = weights.sum(2, keepdim=True) + alpha
        pooled = summary.rows.pool(index, weights / total * summary.row_scales[index][:, None])
        factors = torch.stack([slope + 1 / HEADS, tilt], 1)
        pools = Pools(pooled, alpha / total, factors, *rest.split(1, dim=1))
        return self._output(pools, self._drop(own, summary), summary)

    def _drop(self, own: Matrix | None, summary: Summary) -> Tensor | None:
        """What log p loses when a training node's own cell is taken out of it.

        Left in, it would teach that a value cannot be the node's own if the context has all its
        sightings. That is false of any other node, for which those are the likeliest values.
        """
        if own is None or not self.cell_share:
            return None
        each = self.cell_share / own.squares().clamp(min=1)
        shares = summary.rows.lined_up(own) * each[:, None]
        prior = summary.rows.at(self.prior, len(shares))
        return ((prior - shares).clamp(min=self.prior.min()) / prior).log()

    def _output(self, pools: Pools, drop: Tensor | None, summary: Summary) -> Tensor:
        prior, baseline, commonness = self._frequencies(drop, summary, len(pools.pooled))
        if self.logarithmic:
            gain = torch.addcmul(pools.smoothing, pools.pooled, 1 / prior[..., None, :]).log()
        else:
            gain = torch.addcmul(pools.pooled, pools.smoothing - 1, prior)
        level, tilted = (pools.factors @ gain).unbind(1)
        shifted = torch.addcmul(level + pools.delta, 1 + pools.gamma, baseline)
        return torch.addcmul(shifted, tilted, commonness)

    def _frequencies(
        self, drop: Tensor | None, summary: Summary, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """p, g(p) and the commonness, as the pooled rows are laid out."""
        prior, commonness = (summary.rows.at(v, count) for v in (self.prior, self.commonness))
        if drop is not None:
            prior, commonness = prior * drop.exp(), commonness + COMMONNESS * drop
        return prior, prior.log() if self.logarithmic else prior, commonness

    @torch.no_grad()
    def _describe(
        self, context: Context, reach: Reach, summary: Summary, count: int
    ) -> tuple[Tensor, Tensor]:
        """What the attention reads of each entry, and what the gate reads of each node."""
        index, weights = context.index[:count], summary.weights[:count]
        bands = reach.bands[:count] * (weights > 0)[..., None]
        mass = weights.sum(1, keepdim=True)
        log_mass = (mass + 0.01).log()
        log_degree = context.degrees[:count, None].log1p() / 2
        typical = self.prior.square().sum() if self.logarithmic else 1
        lengths = summary.rows.squares() * summary.row_scales.square()
        log_size = ((lengths / typical + 1e-3).log() / 2)[index]
        agreement = self._agreement(index, lengths, summary)

        shares = weights / (mass + 0.01)
        mean_size = (shares * log_size).sum(1, keepdim=True)
        mean_agreement = (shares * agreement).sum(1, keepdim=True)
        of_entries = torch.broadcast_tensors(
            (weights + 1e-4).log() / 3 + 1,
            context.visited_degrees.log1p()[index] / 2,
            log_degree,
            log_mass,
            log_size - mean_size,
            agreement,
        )
        of_nodes = [
            (bands.sum(1) + 0.01).log() / 2,
            log_degree,
            log_mass,
            mean_size / 2,
            mean_agreement,
        ]
        return (
            torch.cat([(30 * bands).log1p(), torch.stack(of_entries, 2)], 2),
            torch.cat(of_nodes, 1),
        )

    def _agreement(self, index: Tensor, lengths: Tensor, summary: Summary) -> Tensor:
        """[count, K]: the cosine between an entry and the rest of its context, about the prior."""
        rows, scales, count = summary.rows, summary.row_scales, len(index)
        weights, surplus = summary.weights[:count], summary.surplus[:count]
        with_prior = rows.times(self.prior[:, None])[:, 0] * scales
        own = (lengths - 2 * with_prior + self.prior @ self.prior).clamp(min=0)[index]
        with_all = rows.match(index, surplus[:, None])[:, 0] * scales[index]
        with_all -= (surplus[:, None] @ rows.at(self.prior, count)[..., None])[:, 0]
        whole = surplus.square().sum(1, keepdim=True)
        rest = (whole - 2 * weights * with_all + weights.square() * own).clamp(min=0)
        # The share of `whole` keeps rounding from counting as agreement when there is no rest.
        return 4 * (with_all - weights * own) / (own * (rest + 0.01 * whole) + 1e-20).sqrt()
