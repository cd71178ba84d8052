"""Likelihoods: how a model's output for a column becomes an expected value, and its loss."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.ops.functional import softmax_loss
from graphfill.ops.matrix import Matrix

RARE_COUNT = 10  # a value is rare if the training cells hold it fewer times
RARE_FRACTION = 0.2  # of a column's entries: with more of them rare, the column is long-tailed


class Likelihood(nn.Module, ABC):
    """Outputs and truths are [nodes, width]. Losses are [nodes]."""

    logarithmic = False  # whether an output is the logarithm of an expected value
    prior: Tensor  # [width]: what to expect of a node about which nothing is known
    cell_share = 0.0  # the fraction of the prior that one training cell makes up, if long-tailed

    def __init__(self, prior: Tensor) -> None:
        super().__init__()
        self.register_buffer("prior", prior, persistent=False)
        self.width = len(prior)  # of an output

    def truth(self, cells: Matrix) -> Tensor:
        return cells.dense()

    def baseline(self) -> Tensor:
        """The output that expects the prior."""
        return self.prior.log() if self.logarithmic else self.prior

    @abstractmethod
    def expect(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def loss(self, output: Tensor, truth: Tensor) -> Tensor: ...

    def cost(self, output: Tensor, truth: Tensor) -> Tensor:
        """What validation minimises."""
        return self.loss(output, truth)


class Gaussian(Likelihood):
    """Real values: the squared error of the first `predicted` entries. Others are only inputs."""

    bounds: Tensor

    def __init__(self, mean: np.ndarray, bounds: np.ndarray, predicted: int) -> None:
        super().__init__(torch.tensor(mean))
        self.register_buffer("bounds", torch.tensor(bounds), persistent=False)
        self.predicted = predicted

    def expect(self, output: Tensor) -> Tensor:
        """Clipped to the training range, so no price is negative and a constant stays constant."""
        return output.clamp(*self.bounds)

    def loss(self, output: Tensor, truth: Tensor) -> Tensor:
        return (output - truth)[:, : self.predicted].square().mean(1)


class Poisson(Likelihood):
    """Counts: the negative log-likelihood less a constant, over a cell's mean total."""

    logarithmic = True

    def __init__(self, mean: np.ndarray, cells: int) -> None:
        super().__init__(torch.tensor(mean) + 0.5 / max(cells, 1))

    def expect(self, output: Tensor) -> Tensor:
        return output.clamp(max=30).exp()

    def loss(self, output: Tensor, truth: Tensor) -> Tensor:
        return (self.expect(output).sum(1) - torch.linalg.vecdot(truth, output)) / self.prior.sum()


class Multinomial(Likelihood):
    """Sets and categories: one softmax over the values, whose target is uniform over the true
    ones. Ranking by it maximises the expected recall."""

    logarithmic = True

    def __init__(self, frequencies: np.ndarray, mean: np.ndarray, cells: int) -> None:
        pseudo_count = 0.5 / max(cells * float(mean.sum()), 1)
        smoothed = torch.tensor(frequencies) + pseudo_count
        super().__init__(F.normalize(smoothed, p=1, dim=0))
        rare = mean[mean * cells < RARE_COUNT].sum()
        if rare > RARE_FRACTION * mean.sum():
            self.cell_share = 1 / (cells * float(smoothed.sum()))

    def expect(self, output: Tensor) -> Tensor:
        return output.softmax(1)

    def loss(self, output: Tensor, truth: Tensor) -> Tensor:
        return softmax_loss(output, truth)


class WeightedBernoulli(Likelihood):
    """The paper's loss for sets: binary cross-entropy, with ones weighted by zeros over ones."""

    def __init__(self, width: int, density: float) -> None:
        super().__init__(torch.zeros(width))
        self.weight = (1 - density) / max(density, 1e-9)

    def expect(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def loss(self, output: Tensor, truth: Tensor) -> Tensor:
        ones = truth * self.weight
        return (F.softplus(output) * (ones - truth).add_(1) - output * ones).mean(1)

    def cost(self, output: Tensor, truth: Tensor) -> Tensor:
        """One minus Recall@10, by which the paper chooses its epoch."""
        best = output.topk(min(10, output.shape[1])).indices
        return 1 - truth.gather(1, best).sum(1) / truth.sum(1).clamp(min=1)
