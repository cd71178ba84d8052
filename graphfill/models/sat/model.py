"""SAT's parts put together, and its objective (equations 7, 9, 10)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.models.layers import mlp
from graphfill.models.sampled_softmax import Ranking
from graphfill.models.sat.attributes import LATENT, AttributeDecoder, AttributeEncoder
from graphfill.models.sat.evidence import Evidence, evidence_for
from graphfill.models.sat.row_path import LOG_SPREAD, RowFeatures, RowPath
from graphfill.models.sat.table import Neighborhood, TableEncoder
from graphfill.models.sat.walk import ColumnReader, Context, WalkEncoder
from graphfill.models.sat.wide import WideEvidence, WideReader, as_embedded, wide_likelihood
from graphfill.ops.matrix import Matrix

Structure = Context | Neighborhood


@dataclass(frozen=True)
class SatSettings:
    encoder: str
    paper: bool  # the paper's losses
    evidence: bool  # whether the decoder corrects pooled rows, or stands alone
    depth: int  # of a GNN encoder
    hidden: int
    dropout: float
    self_weight: float
    cross_weight: float
    adversary_weight: float
    uses_row_features: bool = (
        False  # whether a node's other columns help to fill each, and numbers get a spread
    )
    wide: Sequence[int] = ()  # the columns that go through shortlists
    context: int = 0  # its size, for those


@dataclass(frozen=True)
class SatBatch:
    """One worker's B seeds and P pairs. A triple is an anchor, a neighbour and a stranger."""

    structure: Structure  # of the seeds, then of P triples from the whole graph: B + 3P nodes
    attributes: list[Matrix]  # every column of B triples of known nodes, anchored at the seeds
    truths: list[Matrix]  # the seeds' cells in the columns to fill
    structure_pairs: Tensor  # [2, P]: 1 over the step's pairs, or 0 where none was found
    attribute_pairs: Tensor  # [2, B]: 1 over the step's seeds, or 0
    prior_samples: Tensor  # [B, LATENT]
    seed_weight: float  # 1 over the step's seeds on all workers
    mask_draw: Tensor  # [B]: see `RowFeatures`


@dataclass(frozen=True)
class Reading:
    """What is made of some nodes' structure. The lists have an item for each column to fill."""

    codes: Tensor  # z_a
    bases: list[Tensor]  # the outputs that the decoder corrects
    likelihoods: list[Any]  # each a `Likelihood`, or a wide column's `Listing`


@dataclass(frozen=True)
class Paths:
    """One column's output by each path, [nodes, width]."""

    likelihood: Any
    evidence: Tensor
    correction: Tensor
    row_path: Tensor | None = None
    spread: Tensor | None = None  # [nodes]

    def blend(self, blend_weight: Tensor | float, row_blend_weight: Tensor | float) -> Tensor:
        by_structure = self.evidence + blend_weight * self.correction
        return (
            by_structure
            if self.row_path is None
            else by_structure.lerp(self.row_path, row_blend_weight)
        )


class SAT(nn.Module):
    blend_weight: (
        Tensor  # [targets]: how much of the decoder's correction to use; validation sets it
    )
    row_blend_weight: Tensor  # [targets]: and how far to go from there to the own path's output

    def __init__(
        self,
        column_stats: Sequence[ColumnType],
        targets: Sequence[int],
        nodes: int,
        settings: SatSettings,
    ) -> None:
        super().__init__()
        self.settings, self.targets = settings, targets
        hidden = settings.hidden
        dropout = settings.dropout
        walks = settings.encoder == "walk"
        wide, context = settings.wide, settings.context
        self.likelihoods = [
            wide_likelihood(column_stats[target], context)
            if target in wide
            else column_stats[target].likelihood(settings.paper)
            for target in targets
        ]
        self._likelihoods = nn.ModuleList(self.likelihoods)

        inputs = [as_embedded(c) if place in wide else c for place, c in enumerate(column_stats)]
        self.encode_attributes = AttributeEncoder(inputs, hidden, dropout)
        self.readers: list[Any] = [
            WideReader(stats, hidden, context) if place in wide else ColumnReader(stats, hidden)
            for place, stats in enumerate(column_stats if walks else [])
        ]
        self.encode_structure = (
            WalkEncoder(self.readers, hidden, LATENT, dropout)
            if walks
            else TableEncoder(settings.encoder, settings.depth, nodes, hidden, LATENT, dropout)
        )
        widths = [likelihood.width for likelihood in self.likelihoods]
        self.decode_attributes = AttributeDecoder(widths, hidden, dropout, corrects=walks)
        self.decode_structure = mlp(LATENT, LATENT, LATENT, dropout)
        self.discriminator = mlp(LATENT, LATENT, 1, dropout)
        kinds = [WideEvidence if target in wide else Evidence for target in targets]
        self.evidence = evidence_for(self.likelihoods if settings.evidence else [], kinds)
        self.row_path = (
            RowPath(inputs, targets, widths, hidden, LATENT, dropout)
            if settings.uses_row_features
            else None
        )
        self.numbers = [column_stats[target].scalar for target in targets]
        self.register_buffer("blend_weight", torch.ones(len(targets)))
        self.register_buffer(
            "row_blend_weight",
            torch.full([len(targets)], 0.5),
            persistent=settings.uses_row_features,
        )

    def forward(self, batch: SatBatch) -> dict[str, Tensor]:
        """This worker's part of each weighted term. Their sum over workers is the objective."""
        return self.codes_and_terms(batch)[2]

    def codes_and_terms(self, batch: SatBatch) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The seeds' z_x and z_a, and the terms."""
        seeds, settings = len(batch.prior_samples), self.settings
        attributes = self.embedded(batch.attributes)
        z_x = self.encode_attributes(attributes)
        reading = self.read_structure(batch.structure, seeds, batch.truths)
        z_a, bases, likelihoods = reading.codes, reading.bases, reading.likelihoods
        truths = [likelihood.truth(cells) for likelihood, cells in zip(likelihoods, batch.truths)]

        def reconstruction(outputs: Sequence[Tensor]) -> Tensor:
            losses = (own.loss(*pair) for own, pair in zip(likelihoods, zip(outputs, truths)))
            totals = [(loss * cells.known).sum() for loss, cells in zip(losses, batch.truths)]
            return torch.stack(totals).mean() * batch.seed_weight

        def decoded(codes: Tensor, starts: Sequence[Tensor]) -> list[Tensor]:
            return [a.detach() + b for a, b in zip(starts, self.decode_attributes(codes[:seeds]))]

        # The decoder corrects the evidence without moving it, so any share of it can be used.
        from_structure = reconstruction(decoded(z_a, bases))
        if self.evidence:
            from_structure = from_structure + reconstruction(bases)
        terms = {"cross_attributes": settings.cross_weight * from_structure}
        if self.row_path is not None:
            own = RowFeatures([column.head(seeds) for column in attributes], batch.mask_draw)
            outputs, spreads = self.row_path(own, z_a[:seeds], bases, self._baselines())
            terms["own_columns"] = settings.cross_weight * reconstruction(outputs)
            terms["spread"] = self._spread_loss(outputs, spreads, batch.truths) * batch.seed_weight

        from_attributes = reconstruction(decoded(z_x, self._baselines()))
        own_links = self._links(z_a[seeds:], batch.structure_pairs)
        codes = torch.cat([z_x[:seeds], z_a[:seeds]])
        adversary = settings.adversary_weight * batch.seed_weight
        terms |= {
            "self_attributes": settings.self_weight * from_attributes,
            "self_structure": settings.self_weight * own_links,
            "cross_structure": settings.cross_weight * self._links(z_x, batch.attribute_pairs),
            "generator": adversary * self._generator_loss(codes),
            "discriminator": adversary
            * self._discriminator_loss(codes.detach(), batch.prior_samples),
        }
        return z_x[:seeds], z_a[:seeds], terms

    def embedded(self, columns: list[Matrix]) -> list[Matrix]:
        """Some nodes' own cells, with those of wide columns as vectors."""
        return [reader.embed(cells) for reader, cells in zip(self.readers, columns)] or columns

    def read_structure(
        self, structure: Structure, count: int, truths: Sequence[Matrix] = ()
    ) -> Reading:
        """It has the codes of all the nodes, and the rest for the first `count`."""
        if isinstance(structure, Neighborhood):
            return Reading(self.encode_structure(structure), self._baselines(), self.likelihoods)
        codes, reach, summaries = self.encode_structure(structure)
        bases = [
            evidence(structure, reach, summaries[target], count, truths[place] if truths else None)
            for place, (evidence, target) in enumerate(zip(self.evidence, self.targets))
        ]
        likelihoods: list[Any] = list(self.likelihoods)
        for place, target in enumerate(self.targets):
            if target in self.settings.wide:
                listed, table = summaries[target].rows.listed[:count], self.readers[target].table
                likelihoods[place] = likelihoods[place].given(listed, table, structure.shift)
        return Reading(codes, bases or self._baselines(), likelihoods)

    def paths(
        self, structure: Structure, own: RowFeatures | None, count: int
    ) -> tuple[Tensor, list[Paths]]:
        """z_a, and what each path says of each column to fill."""
        reading = self.read_structure(structure, count)
        corrections = self.decode_attributes(reading.codes)
        found = list(map(Paths, reading.likelihoods, reading.bases, corrections))
        if self.row_path is not None and own is not None:
            own = replace(own, columns=self.embedded(own.columns))
            outputs, spreads = self.row_path(own, reading.codes, reading.bases, self._baselines())
            found = [
                replace(paths, row_path=output, spread=spread)
                for paths, output, spread in zip(found, outputs, spreads)
            ]
        return reading.codes, found

    def complete(
        self, structure: Structure, own: RowFeatures | None, count: int
    ) -> list[Tensor | Ranking]:
        """The expected cells of each column to fill. Beside a number is its error's spread."""
        estimates = []
        for place, paths in enumerate(self.paths(structure, own, count)[1]):
            output = paths.blend(self.blend_weight[place], self.row_blend_weight[place])
            expected = paths.likelihood.expect(output)
            if paths.spread is not None and self.numbers[place]:
                expected = torch.cat([expected, paths.spread[:, None]], 1)
            estimates.append(expected)
        return estimates

    def _spread_loss(self, outputs: list[Tensor], spreads: Tensor, truths: list[Matrix]) -> Tensor:
        """Laplace's likelihood of each number's error. It trains only the spreads."""
        total = 0 * spreads.sum()
        for output, spread, truth, number in zip(outputs, spreads, truths, self.numbers):
            if number:
                error = (output.detach() - truth.dense())[:, 0].abs()
                total = total + ((error / spread + spread.log() + LOG_SPREAD) * truth.known).sum()
        return total / len(outputs)

    def _baselines(self) -> list[Tensor]:
        return [likelihood.baseline() for likelihood in self.likelihoods]

    def _links(self, codes: Tensor, weights: Tensor) -> Tensor:
        """−log p(a | z) over sampled pairs, where the paper decodes the whole N × N matrix."""
        anchors, linked, unlinked = self.decode_structure(codes).unflatten(0, (3, weights.shape[1]))
        errors = torch.stack([-(anchors * linked).sum(1), (anchors * unlinked).sum(1)])
        return (F.softplus(errors) * weights).sum() / 2

    def _generator_loss(self, codes: Tensor) -> Tensor:
        """The encoders' side of equation 9. With the discriminator's weights detached, one
        backward pass serves both sides, as DDP requires."""
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        return F.softplus(-torch.func.functional_call(self.discriminator, frozen, codes)).sum()

    def _discriminator_loss(self, codes: Tensor, prior_samples: Tensor) -> Tensor:
        """The discriminator's side of equation 9."""
        fake, real = self.discriminator(codes), self.discriminator(prior_samples)
        return F.softplus(fake).sum() + 2 * F.softplus(-real).sum()
