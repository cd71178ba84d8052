"""The softmax of a wide column. Training never makes a row of its full width.

An output is [boosts, slope, query]: one number for each of the M values on a node's shortlist
(see `sat.wide`), one more, and RANK more. With p the prior and u_v the embedding of value v,

    logit_v = (1 + SLOPE · slope) log p_v + query · u_v + boost_v

An unlisted value has no boost. The logits are linear in the output, so outputs add and blend as
full rows of logits would.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.features.types.discrete import Discrete
from graphfill.ops.functional import entry_rows, wide_product
from graphfill.ops.likelihoods import Multinomial
from graphfill.ops.matrix import Matrix, SparseMatrix
from graphfill.ops.tiles import in_runs

RANK = 64
SLOPE = 0.2  # scales log p, so that its slope learns no faster than the query
DRAWS = {"training": 1024, "validation": 4096}  # sampled negatives
RANKED_ROWS = 64  # whose full rows are made at once


class SampledSoftmax(Multinomial):
    """The loss depends on a batch's shortlists and sampled values: see `for_batch`."""

    def __init__(self, stats: Discrete, listed: int) -> None:
        super().__init__(stats.frequencies, stats.mean, stats.cells)
        self.width = listed + 1 + RANK
        for purpose, draws in DRAWS.items():
            probabilities = inclusion_probabilities(
                self.prior.double() ** 0.75, min(draws, len(self.prior))
            )
            self.register_buffer(f"{purpose}_bounds", probabilities.cumsum(0), persistent=False)

    def baseline(self) -> Tensor:
        return self.prior.new_zeros(self.width)

    def for_batch(self, listed: Tensor, table: Tensor, offset: float) -> BatchSoftmax:
        """`offset`, from 0 to 1, decides which values are drawn."""
        purpose = "training" if self.training else "validation"
        bounds = self.get_buffer(f"{purpose}_bounds")
        # Systematic sampling: each value is drawn at most once, and the common ones always.
        points = torch.arange(min(DRAWS[purpose], len(bounds)), device=bounds.device)
        drawn = torch.searchsorted(bounds, points.double() + offset).clamp(max=len(bounds) - 1)
        probabilities = bounds[drawn] - F.pad(bounds, (1, 0))[drawn]
        return BatchSoftmax(listed, table, self.prior.log(), drawn, -probabilities.log().float())


def inclusion_probabilities(weights: Tensor, draws: int) -> Tensor:
    """In proportion to the weights, but none above 1, and adding up to `draws`."""
    rest = weights.sort().values.cumsum(0).flip(0)[:draws]  # without the 0, 1, 2... heaviest
    return (weights * ((draws - torch.arange(draws)) / rest).max()).clamp(max=1)


@dataclass(frozen=True)
class LogitParts:
    """What the logits of some values are made of."""

    offsets: Tensor  # [...]: log p
    features: Tensor  # [..., 1 + RANK]: log p and u


@dataclass(frozen=True)
class Candidates:
    """The values over which n nodes' softmax is taken. E true values are among them."""

    listed: LogitParts  # [n, M]
    drawn: LogitParts  # [n, draws], importance-weighted; the features are [draws, 1 + RANK]
    true: LogitParts  # [E]
    nodes: Tensor  # [E]: whose each true value is
    slots: Tensor  # [E]: its index among the n × M listed values
    is_listed: Tensor  # [E]: whether it has one
    weights: Tensor  # [E]: 1 over its node's number of true values


@dataclass(frozen=True)
class BatchSoftmax:
    """The likelihood for n nodes' shortlists."""

    listed: Tensor  # [n, M]
    table: Tensor  # [width, RANK]
    log_prior: Tensor  # [width]
    drawn: Tensor  # [draws], ascending
    log_weights: Tensor  # [draws]: importance weights, for the values not drawn

    def truth(self, cells: Matrix) -> Candidates:
        assert isinstance(cells, SparseMatrix)
        count, size = self.listed.shape
        width = len(self.table)
        draws = len(self.drawn)
        nodes = entry_rows(cells.indptr, len(cells.indices))
        values = cells.indices.long()
        rows = torch.arange(count, device=nodes.device)[:, None]
        keys = (rows * width + self.listed).flatten()
        true_keys = nodes * width + values
        slots = torch.searchsorted(keys, true_keys).clamp(max=max(0, len(keys) - 1))

        # One lookup, since each makes a gradient as large as the table.
        wanted = torch.cat([self.listed.flatten(), self.drawn, values])
        offsets = self.log_prior[wanted]
        sizes = [count * size, draws, len(values)]
        features = torch.cat([SLOPE * offsets[:, None], self.table.index_select(0, wanted)], 1)
        listed, drawn, true = map(LogitParts, offsets.split(sizes), features.split(sizes))

        # A drawn value that is listed or true is counted there, and not again.
        draw_index = values.new_full([width], draws)
        draw_index[self.drawn] = torch.arange(draws, device=draw_index.device)
        corrected = F.pad(drawn.offsets + self.log_weights, (0, 1)).repeat(count, 1)
        corrected.scatter_(1, draw_index[self.listed], -torch.inf)
        corrected.view(-1).index_fill_(0, nodes * (draws + 1) + draw_index[values], -torch.inf)
        return Candidates(
            LogitParts(
                listed.offsets.view(count, size), listed.features.view(count, size, 1 + RANK)
            ),
            replace(drawn, offsets=corrected[:, :draws]),
            true,
            nodes,
            slots,
            is_listed=keys[slots] == true_keys,
            weights=1 / cells.indptr.diff()[nodes],
        )

    def loss(self, output: Tensor, truth: Candidates) -> Tensor:
        """As `Multinomial.loss`, with the sum over unlisted values estimated from those drawn."""
        boosts, query = output.tensor_split([self.listed.shape[1]], dim=1)
        listed = truth.listed.offsets + boosts + (query[:, None] @ truth.listed.features.mT)[:, 0]
        drawn = truth.drawn.offsets + wide_product(query, truth.drawn.features.T)
        # The gradient of `index_select` is a scattered sum, while that of `x[index]` sorts.
        queries = query.index_select(0, truth.nodes)
        unlisted = truth.true.offsets + torch.linalg.vecdot(queries, truth.true.features)
        true = torch.where(truth.is_listed, listed.flatten().index_select(0, truth.slots), unlisted)

        others = torch.cat([listed, drawn], 1)
        log_sum = others[:, 0] - others.log_softmax(1)[:, 0]  # logsumexp, in fewer passes
        excess = unlisted - log_sum.index_select(0, truth.nodes)
        beyond = excess.clamp(max=60).exp() * ~truth.is_listed
        zeros = torch.zeros_like(log_sum)
        log_sum = log_sum + zeros.index_add(0, truth.nodes, beyond).log1p()
        losses = log_sum.index_select(0, truth.nodes) - true
        return zeros.index_add(0, truth.nodes, losses * truth.weights)

    cost = loss

    def expect(self, output: Tensor) -> Ranking:
        return Ranking(output, self.listed, self.table.detach(), self.log_prior)


@dataclass(frozen=True)
class Ranking:
    """Some nodes' exact softmax, made only for the rows that are asked for."""

    output: Tensor
    listed: Tensor
    table: Tensor
    log_prior: Tensor

    def __len__(self) -> int:
        return len(self.output)

    def __getitem__(self, rows: np.ndarray) -> Ranking:
        return replace(self, output=self.output[rows], listed=self.listed[rows])

    def topk(self, top: int) -> tuple[Tensor, Tensor]:
        """[rows, top]: the greatest probabilities, and their values."""
        boosts, query = self.output.tensor_split([self.listed.shape[1]], dim=1)

        def work(rows: slice) -> tuple[Tensor, Tensor]:
            logits = wide_product(query[rows, 1:].contiguous(), self.table.T)
            logits.addr_(1 + SLOPE * query[rows, 0], self.log_prior)
            return logits.scatter_add_(1, self.listed[rows], boosts[rows]).softmax(1).topk(top)

        runs = in_runs(len(self), work, RANKED_ROWS) or [work(slice(0))]
        probabilities, values = (torch.cat(pieces).cpu() for pieces in zip(*runs))
        return probabilities, values
