"""An encoder with a head on it, and the batches that they train on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.models.encoder import Encoder
from graphfill.models.layers import Dropout
from graphfill.models.objective import Losses
from graphfill.models.supervised.link_heads import LinkHead
from graphfill.sampler.fetch import Batch
from graphfill.sampler.pair_sampler import PairContexts
from graphfill.sampler.subgraph import Sample

# For each edge, a link step has four seeds: its source, its target, and a negative for each. These
# are the ends of the four pairs made from them. The first pair is the edge; the rest are negatives.
FIRST, SECOND = [0, 0, 1, 2], [1, 2, 3, 3]


@dataclass(frozen=True)
class LabelBatch:
    inputs: Batch[Sample]
    labels: Tensor  # [seeds, classes] of 0 and 1


@dataclass(frozen=True)
class LinkBatch:
    inputs: Batch[Sample]  # of 4 × edges seeds: see `FIRST`
    pairs: Batch[PairContexts] | None  # of 4 × edges pairs, if the head reads them
    weights: Tensor  # [4, edges]: each pair's in the loss


class Network(nn.Module):
    def __init__(self, encoder: Encoder[Any], loss_weight: float) -> None:
        super().__init__()
        self.encoder, self.loss_weight = encoder, loss_weight


class ClassifierNetwork(Network):
    """p = softmax(β W h) of shape [nodes, classes], or a sigmoid with several labels a node.
    Validation sets the inverse temperature β, and training leaves it out."""

    inverse_temperature: Tensor

    def __init__(
        self,
        encoder: Encoder[Any],
        loss_weight: float,
        dropout: float,
        classes: int,
        multilabel: bool,
    ) -> None:
        super().__init__(encoder, loss_weight)
        self.multilabel = multilabel
        self.head = (
            nn.Identity()
            if encoder.gives_logits
            else nn.Sequential(Dropout(dropout), nn.Linear(encoder.width, classes))
        )
        self.register_buffer("inverse_temperature", torch.ones(()))

    def forward(self, batch: LabelBatch) -> Losses:
        embeddings, losses = self.encoder(batch.inputs)
        loss = self.cross_entropy(self.head(embeddings), batch.labels) * batch.inputs.seed_weight
        return {"supervised": loss * self.loss_weight, **losses}

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Summed over the nodes."""
        if self.multilabel:
            total = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
            return total / labels.shape[1] ** 0.5
        return -(logits.log_softmax(1) * labels).sum()

    def probabilities(self, embeddings: Tensor) -> Tensor:
        logits = self.head(embeddings) * self.inverse_temperature
        return logits.sigmoid() if self.multilabel else logits.softmax(1)


class LinkNetwork(Network):
    """log-odds = base + w · correction, from a `LinkHead`. Validation sets the blend weight w."""

    blend_weight: Tensor

    def __init__(self, encoder: Encoder[Any], loss_weight: float, head: LinkHead) -> None:
        super().__init__(encoder, loss_weight)
        self.head = head
        self.register_buffer("blend_weight", torch.ones(()))

    def forward(self, batch: LinkBatch) -> Losses:
        embeddings, losses = self.encoder(batch.inputs)
        groups = embeddings.unflatten(0, batch.weights.shape)
        first, second = (torch.cat([groups[end] for end in ends]) for ends in (FIRST, SECOND))
        base, correction = self.head(first, second, batch.pairs).unflatten(1, batch.weights.shape)
        # The base is trained alone and detached from the correction, so any blend is sound.
        log_odds = torch.stack([base.detach() + correction, base][: 1 + self.head.has_base])
        errors = torch.cat([-log_odds[:, :1], log_odds[:, 1:]], 1)
        loss = (F.softplus(errors) * batch.weights).sum()
        return {"supervised": loss * self.loss_weight, **losses}
