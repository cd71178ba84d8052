"""A skip connection: a column predicted straight from its values in a node's walk context.

A code of 64 numbers cannot carry which rare values the neighbours have. So this module pools their
rows at full width, and SAT's decoder adds a correction to it. It has under a thousand weights,
none of which belongs to a value or to a node.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.sat.walk import PooledColumn, VisitWeights
from graphfill.ops.likelihoods import Likelihood
from graphfill.ops.matrix import Matrix
from graphfill.sampler.subgraph import WalkContexts
from graphfill.sampler.walks import BANDS

HEADS = 2
LOG_PRIOR_SCALE = 0.2  # scales log p as an input


@dataclass(frozen=True)
class EvidenceTerms:
    """The parts of `Evidence`'s equation, in which e_h is `pooled + smoothing · p`."""

    pooled: Tensor  # [n, HEADS, width]
    smoothing: Tensor  # [n, HEADS, 1]
    factors: Tensor  # [n, 2, HEADS]: b and c
    gamma: Tensor  # [n, 1]
    delta: Tensor  # [n, 1]


class SharedMlp(nn.Module):
    """W₂ SiLU(W₁ x + b_column), which starts near zero. Columns share all but the biases, so that
    a column with few known cells learns from the others."""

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
    likelihoods: Sequence[Likelihood], classes: Sequence[type[Evidence]]
) -> nn.ModuleList:
    """One for each column. Those with the same kind of likelihood share their two MLPs."""
    mlps = {
        kind: (
            SharedMlp(BANDS + 6, 16, HEADS, len(likelihoods)),
            SharedMlp(BANDS + 4, 32, 3 * HEADS + 2, len(likelihoods)),
        )
        for kind in dict.fromkeys(map(type, likelihoods))
    }
    return nn.ModuleList(
        evidence(likelihood, *mlps[type(likelihood)], column)
        for column, (likelihood, evidence) in enumerate(zip(likelihoods, classes))
    )


class Evidence(nn.Module):
    """With g the likelihood's link function, p its prior, x_k the cells of the context's entries
    and v_k their `VisitWeights`, for each head h:

        w_hk   = v_k ^ s_h · exp(attention_h(entry k))
        e_h    = (Σ_k w_hk x_k + α_h p) / (Σ_k w_hk + α_h)
        output = (1 + γ) g(p) + δ + Σ_h (b_h + c_h · centred log p) (g(e_h) − g(p))

    A gate reads how much the walks found, and sets α, b, c, γ and δ for each node. Where the
    neighbours say nothing it falls back on the prior, and b may be negative where they mislead.
    """

    prior: Tensor  # [width]
    log_prior: Tensor  # [width]: log p, centred and scaled

    def __init__(
        self, likelihood: Likelihood, attention: SharedMlp, gate: SharedMlp, column: int
    ) -> None:
        super().__init__()
        self.logarithmic, self.cell_share = likelihood.logarithmic, likelihood.cell_share
        self.attention, self.gate, self.column = attention, gate, column
        self.visit_exponent = nn.Parameter(torch.linspace(1, 0.5, HEADS))

        prior = likelihood.prior
        mass = prior.abs() + 1e-6 * prior.abs().max() + 1e-12
        log_prior = LOG_PRIOR_SCALE * (mass.log() - mass.log() @ mass / mass.sum())
        self.register_buffer("prior", prior, persistent=False)
        self.register_buffer("log_prior", log_prior, persistent=False)

    def forward(
        self,
        context: WalkContexts,
        visits: VisitWeights,
        column_pool: PooledColumn,
        count: int,
        truth: Matrix | None,
    ) -> Tensor:
        """[count, width]: the output for the first `count` seeds. In training,
        `truth` has their true cells."""
        index = context.index[:count]
        log_weights = (column_pool.weights[:count] + 1e-9).log()
        entries, nodes = self._features(context, visits, column_pool, count)
        scores = (
            self.attention(entries, self.column).mT
            + self.visit_exponent[:, None] * log_weights[:, None]
        )
        weights = scores.clamp(max=20).exp() * (column_pool.weights[:count, None] > 0)

        log_alpha, slope, frequency_slope, rest = self.gate(nodes, self.column).split(HEADS, dim=1)
        alpha = log_alpha.clamp(-12, 12).exp()[..., None]
        total = weights.sum(2, keepdim=True) + alpha
        pooled = column_pool.rows.pool(
            index, weights / total * column_pool.row_scales[index][:, None]
        )
        factors = torch.stack([slope + 1 / HEADS, frequency_slope], 1)
        terms = EvidenceTerms(pooled, alpha / total, factors, *rest.split(1, dim=1))
        return self._output(terms, self._leave_one_out(truth, column_pool), column_pool)

    def _leave_one_out(self, truth: Matrix | None, column_pool: PooledColumn) -> Tensor | None:
        """The change in log p when a training node's cell is left out of the prior.

        Otherwise the model would learn that a node cannot have a value whose occurrences are all
        in its context. That is false of held-out nodes, for which such values are the likeliest.
        """
        if truth is None or not self.cell_share:
            return None
        each = self.cell_share / truth.squares().clamp(min=1)
        contributions = column_pool.rows.lined_up(truth) * each[:, None]
        prior = column_pool.rows.at(self.prior, len(contributions))
        return ((prior - contributions).clamp(min=self.prior.min()) / prior).log()

    def _output(
        self, terms: EvidenceTerms, log_change: Tensor | None, column_pool: PooledColumn
    ) -> Tensor:
        prior, baseline, log_prior = self._frequencies(log_change, column_pool, len(terms.pooled))
        if self.logarithmic:
            gain = torch.addcmul(terms.smoothing, terms.pooled, 1 / prior[..., None, :]).log()
        else:
            gain = torch.addcmul(terms.pooled, terms.smoothing - 1, prior)
        level, frequency_term = (terms.factors @ gain).unbind(1)
        shifted = torch.addcmul(level + terms.delta, 1 + terms.gamma, baseline)
        return torch.addcmul(shifted, frequency_term, log_prior)

    def _frequencies(
        self, log_change: Tensor | None, column_pool: PooledColumn, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """p, g(p) and the centred log p, as the pooled rows are laid out."""
        prior, log_prior = (column_pool.rows.at(v, count) for v in (self.prior, self.log_prior))
        if log_change is not None:
            prior, log_prior = prior * log_change.exp(), log_prior + LOG_PRIOR_SCALE * log_change
        return prior, prior.log() if self.logarithmic else prior, log_prior

    @torch.no_grad()
    def _features(
        self, context: WalkContexts, visits: VisitWeights, column_pool: PooledColumn, count: int
    ) -> tuple[Tensor, Tensor]:
        """The attention's input [count, K, BANDS + 6], and the gate's [count, BANDS + 4]."""
        index, weights = context.index[:count], column_pool.weights[:count]
        bands = visits.bands[:count] * (weights > 0)[..., None]
        mass = weights.sum(1, keepdim=True)
        log_mass = (mass + 0.01).log()
        log_degree = context.seed_degrees[:count, None].log1p() / 2
        typical = self.prior.square().sum() if self.logarithmic else 1
        lengths = column_pool.rows.squares() * column_pool.row_scales.square()
        log_size = ((lengths / typical + 1e-3).log() / 2)[index]
        agreement = self._agreement(index, lengths, column_pool)

        normalized = weights / (mass + 0.01)
        mean_size = (normalized * log_size).sum(1, keepdim=True)
        mean_agreement = (normalized * agreement).sum(1, keepdim=True)
        entry_features = torch.broadcast_tensors(
            (weights + 1e-4).log() / 3 + 1,
            context.degrees.log1p()[index] / 2,
            log_degree,
            log_mass,
            log_size - mean_size,
            agreement,
        )
        node_features = [
            (bands.sum(1) + 0.01).log() / 2,
            log_degree,
            log_mass,
            mean_size / 2,
            mean_agreement,
        ]
        return (
            torch.cat([(30 * bands).log1p(), torch.stack(entry_features, 2)], 2),
            torch.cat(node_features, 1),
        )

    def _agreement(self, index: Tensor, lengths: Tensor, column_pool: PooledColumn) -> Tensor:
        """[count, K]: the cosine between an entry and the rest of its context, centred on p."""
        rows, scales, count = column_pool.rows, column_pool.row_scales, len(index)
        weights, centered_sum = column_pool.weights[:count], column_pool.centered_sum[:count]
        with_prior = rows.times(self.prior[:, None])[:, 0] * scales
        entry_norms = (lengths - 2 * with_prior + self.prior @ self.prior).clamp(min=0)[index]
        with_all = rows.match(index, centered_sum[:, None])[:, 0] * scales[index]
        with_all -= (centered_sum[:, None] @ rows.at(self.prior, count)[..., None])[:, 0]
        whole = centered_sum.square().sum(1, keepdim=True)
        rest = (whole - 2 * weights * with_all + weights.square() * entry_norms).clamp(min=0)
        with_rest = with_all - weights * entry_norms
        # The 1% of `whole` keeps rounding from counting as agreement when there is no rest.
        return 4 * with_rest / (entry_norms * (rest + 0.01 * whole) + 1e-20).sqrt()
