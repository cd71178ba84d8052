"""The terms of SAT's objective that need no likelihood. Each is a sum over one worker's nodes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.sat.row_path import LOG_SPREAD
from graphfill.ops.matrix import Matrix


def link_loss(decoded: Tensor, weights: Tensor) -> Tensor:
    """−log p(a | z) over sampled pairs, where the paper decodes the whole N × N matrix.

    `decoded` is [3n, LATENT] anchors, positives and negatives, and `weights` is [2, n].
    """
    anchors, positives, negatives = decoded.unflatten(0, (3, weights.shape[1]))
    errors = torch.stack([-(anchors * positives).sum(1), (anchors * negatives).sum(1)])
    return (F.softplus(errors) * weights).sum() / 2


def generator_loss(discriminator: nn.Module, codes: Tensor) -> Tensor:
    """−log D(z): the encoders' side of equation 9. With the discriminator's weights detached, one
    backward pass serves both sides, as DDP requires."""
    frozen = {name: weight.detach() for name, weight in discriminator.named_parameters()}
    return F.softplus(-torch.func.functional_call(discriminator, frozen, codes)).sum()


def discriminator_loss(discriminator: nn.Module, codes: Tensor, prior_samples: Tensor) -> Tensor:
    """−log(1 − D(z)) − log D(z_p): the other side. There are two codes to each prior sample."""
    fake, real = discriminator(codes.detach()), discriminator(prior_samples)
    return F.softplus(fake).sum() + 2 * F.softplus(-real).sum()


def spread_loss(
    outputs: Sequence[Tensor], spreads: Tensor, truths: Sequence[Matrix], scalar: Sequence[bool]
) -> Tensor:
    """|error| / b + log b: the Laplace likelihood of each number's error. It trains only the
    scales b, which are `spreads` [targets, nodes]."""
    total = 0 * spreads.sum()  # so that DDP sees a gradient, even if no target is a number
    for output, spread, truth, is_scalar in zip(outputs, spreads, truths, scalar):
        if is_scalar:
            error = (output.detach() - truth.dense())[:, 0].abs()
            total = total + ((error / spread + spread.log() + LOG_SPREAD) * truth.known).sum()
    return total / len(outputs)
