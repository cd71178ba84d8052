"""SAT's parts put together, and its objective (equations 7, 9, 10).

An attribute encoder E_X gives a node the code z_x, and a structure encoder E_A gives it z_a. Each
code is decoded both to the node's attributes (D_X) and to its edges (D_A), and a discriminator
pushes both towards a Gaussian prior. A blank cell is then filled by D_X(z_a).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from graphfill.models.layers import mlp
from graphfill.models.objective import Losses
from graphfill.models.predictor import Setup
from graphfill.models.sampled_softmax import Ranking, SampledSoftmax
from graphfill.models.sat.attributes import LATENT, AttributeDecoder, AttributeEncoder
from graphfill.models.sat.evidence import Evidence, evidence_for
from graphfill.models.sat.losses import discriminator_loss, generator_loss, link_loss, spread_loss
from graphfill.models.sat.node_embedding import NodeEmbeddingEncoder
from graphfill.models.sat.row_path import RowFeatures, RowPath
from graphfill.models.sat.sampler import SatSample
from graphfill.models.sat.walk import ColumnPooling, WalkEncoder
from graphfill.models.sat.wide import WideEvidence, WidePooling, as_embedded, wide_likelihood
from graphfill.ops.matrix import Matrix
from graphfill.sampler.fetch import Batch
from graphfill.sampler.subgraph import Subgraph

if TYPE_CHECKING:
    from graphfill.models.sat.config import SatConfig

# A `Likelihood`, or a wide column's `BatchSoftmax`. They have the same methods, on other types.
TargetLikelihood = Any


@dataclass(frozen=True)
class EncodedStructure:
    """The lists have an item for each target column."""

    codes: Tensor  # [roots, LATENT]: z_a
    bases: list[Tensor]  # [seeds, width] or [width]: the outputs that the decoder corrects
    likelihoods: list[TargetLikelihood]


@dataclass(frozen=True)
class ColumnOutputs:
    """One target column's output from each part of the model."""

    likelihood: TargetLikelihood
    base: Tensor  # [seeds, width]: from `Evidence`; without it, [width] from the prior
    correction: Tensor  # [seeds, width]: D_X(z_a)
    row_path: Tensor | None = None  # [seeds, width]
    spread: Tensor | None = None  # [seeds]: the expected size of a number's error

    def blend(self, weight: Tensor | float, row_weight: Tensor | float) -> Tensor:
        """(1 − row_weight) (base + weight · correction) + row_weight · row_path"""
        output = self.base + weight * self.correction
        return output if self.row_path is None else output.lerp(self.row_path, row_weight)


class SAT(nn.Module):
    # [targets] each: the arguments of `ColumnOutputs.blend`. Validation sets them.
    blend_weight: Tensor
    row_blend_weight: Tensor

    def __init__(self, setup: Setup, config: SatConfig) -> None:
        super().__init__()
        column_stats, targets, wide = setup.column_stats, setup.targets, setup.wide
        hidden, dropout, context = config.hidden, config.dropout, config.context
        self.config, self.targets = config, targets
        self.replayable = not wide  # a shortlist's work depends on the values in the batch
        self.likelihoods = [
            wide_likelihood(column_stats[target], context)
            if target in wide
            else column_stats[target].likelihood(config.paper)
            for target in targets
        ]
        self._likelihoods = nn.ModuleList(self.likelihoods)  # so that they move to the device

        inputs = [as_embedded(c) if index in wide else c for index, c in enumerate(column_stats)]
        self.encode_attributes = AttributeEncoder(inputs, hidden, dropout)
        self.poolings = [
            WidePooling(stats, hidden, context) if index in wide else ColumnPooling(stats, hidden)
            for index, stats in enumerate(column_stats if config.uses_walks else [])
        ]
        self.encode_structure = (
            WalkEncoder(self.poolings, hidden, LATENT, dropout)
            if config.uses_walks
            else NodeEmbeddingEncoder(
                config.encoder, len(config.fanouts), setup.nodes, hidden, LATENT, dropout
            )
        )
        widths = [likelihood.width for likelihood in self.likelihoods]
        self.decode_attributes = AttributeDecoder(widths, hidden, dropout, config.uses_walks)
        self.decode_structure = mlp(LATENT, LATENT, LATENT, dropout)
        self.discriminator = mlp(LATENT, LATENT, 1, dropout)
        has_evidence = config.uses_walks and config.task == "complete"
        classes = [WideEvidence if target in wide else Evidence for target in targets]
        self.evidence = evidence_for(self.likelihoods if has_evidence else [], classes)
        self.row_path = None
        if setup.uses_row_features:
            self.row_path = RowPath(inputs, targets, widths, hidden, LATENT, dropout)
        self.scalar = [column_stats[target].scalar for target in targets]
        self.register_buffer("blend_weight", torch.ones(len(targets)))
        halves = torch.full([len(targets)], 0.5)
        self.register_buffer("row_blend_weight", halves, persistent=setup.uses_row_features)

    def forward(self, batch: Batch[SatSample]) -> Losses:
        return self.codes_and_losses(batch)[2]

    def codes_and_losses(self, batch: Batch[SatSample]) -> tuple[Tensor, Tensor, Losses]:
        """The seeds' z_x and z_a, and the loss terms, for a training batch."""
        seeds, draws, config = batch.sample.seeds, batch.sample.draws, self.config
        assert draws
        cells = [batch.columns[target].head(seeds) for target in self.targets]
        attributes = self.embed_wide([c.head(batch.sample.attribute_rows) for c in batch.columns])
        z_x = self.encode_attributes(attributes)
        structure = self._encode_structure(batch, cells)
        z_a, bases, likelihoods = structure.codes, structure.bases, structure.likelihoods
        truths = [likelihood.truth(column) for likelihood, column in zip(likelihoods, cells)]

        def reconstruction(outputs: Sequence[Tensor]) -> Tensor:
            totals = [
                (likelihood.loss(output, truth) * column.known).sum()
                for likelihood, output, truth, column in zip(likelihoods, outputs, truths, cells)
            ]
            return torch.stack(totals).mean() * batch.seed_weight

        def corrected(starts: Sequence[Tensor], codes: Tensor) -> list[Tensor]:
            return [a.detach() + b for a, b in zip(starts, self.decode_attributes(codes[:seeds]))]

        # The evidence is trained alone and detached from the correction, so any blend is sound.
        from_structure = reconstruction(corrected(bases, z_a))
        if self.evidence:
            from_structure = from_structure + reconstruction(bases)
        losses = {"cross_attributes": config.cross_weight * from_structure}
        if self.row_path is not None:
            rows = RowFeatures([column.head(seeds) for column in attributes], draws.mask_draw)
            outputs, spreads = self.row_path(rows, z_a[:seeds], bases, self._prior_outputs())
            losses["own_columns"] = config.cross_weight * reconstruction(outputs)
            losses["spread"] = spread_loss(outputs, spreads, cells, self.scalar) * batch.seed_weight

        from_attributes = reconstruction(corrected(self._prior_outputs(), z_x))
        self_links = link_loss(self.decode_structure(z_a[seeds:]), draws.structure_pairs)
        codes = torch.cat([z_x[:seeds], z_a[:seeds]])
        adversary, critic = config.adversary_weight * batch.seed_weight, self.discriminator
        losses["self_attributes"] = config.self_weight * from_attributes
        losses["self_structure"] = config.self_weight * self_links
        cross_links = link_loss(self.decode_structure(z_x), draws.attribute_pairs)
        losses["cross_structure"] = config.cross_weight * cross_links
        losses["generator"] = adversary * generator_loss(critic, codes)
        losses["discriminator"] = adversary * discriminator_loss(critic, codes, draws.prior_samples)
        return z_x[:seeds], z_a[:seeds], losses

    def embed_wide(self, columns: list[Matrix]) -> list[Matrix]:
        """The same cells, with those of wide columns as vectors."""
        return [pooling.embed(cells) for pooling, cells in zip(self.poolings, columns)] or columns

    def structure_codes(self, batch: Batch[SatSample]) -> Tensor:
        """z_a alone."""
        if isinstance(structure := batch.sample.structure, Subgraph):
            return self.encode_structure(structure)
        return self.encode_structure(structure, batch.columns)[0]

    def outputs(
        self, batch: Batch[SatSample], rows: RowFeatures | None
    ) -> tuple[Tensor, list[ColumnOutputs]]:
        """z_a, and each target column's outputs, for an evaluation batch."""
        structure = self._encode_structure(batch)
        z_a, bases = structure.codes, structure.bases
        columns = list(
            map(ColumnOutputs, structure.likelihoods, bases, self.decode_attributes(z_a))
        )
        if self.row_path is not None and rows is not None:
            rows = replace(rows, columns=self.embed_wide(rows.columns))
            outputs, spreads = self.row_path(rows, z_a, bases, self._prior_outputs())
            columns = [
                replace(column, row_path=output, spread=spread)
                for column, output, spread in zip(columns, outputs, spreads)
            ]
        return z_a, columns

    def complete(self, batch: Batch[SatSample], rows: RowFeatures | None) -> list[Tensor | Ranking]:
        """The expected cells of each target column. Beside a number is its error's spread."""
        estimates = []
        for position, column in enumerate(self.outputs(batch, rows)[1]):
            output = column.blend(self.blend_weight[position], self.row_blend_weight[position])
            expected = column.likelihood.expect(output)
            if column.spread is not None and self.scalar[position]:
                expected = torch.cat([expected, column.spread[:, None]], 1)
            estimates.append(expected)
        return estimates

    def _encode_structure(
        self, batch: Batch[SatSample], truths: Sequence[Matrix] = ()
    ) -> EncodedStructure:
        """In training, `truths` has the seeds' cells in the target columns."""
        structure, seeds = batch.sample.structure, batch.sample.seeds
        likelihoods: list[TargetLikelihood] = list(self.likelihoods)
        if isinstance(structure, Subgraph):
            return EncodedStructure(self.structure_codes(batch), self._prior_outputs(), likelihoods)
        codes, visits, column_pools = self.encode_structure(structure, batch.columns)
        bases = [
            evidence(structure, visits, column_pools[target], seeds, truths[i] if truths else None)
            for i, (evidence, target) in enumerate(zip(self.evidence, self.targets))
        ]
        for i, (likelihood, target) in enumerate(zip(self.likelihoods, self.targets)):
            if isinstance(likelihood, SampledSoftmax):
                listed, pooling = column_pools[target].rows.listed[:seeds], self.poolings[target]
                assert isinstance(pooling, WidePooling)
                offset = batch.sample.softmax_offset
                likelihoods[i] = likelihood.for_batch(listed, pooling.table, offset)
        return EncodedStructure(codes, bases or self._prior_outputs(), likelihoods)

    def _prior_outputs(self) -> list[Tensor]:
        return [likelihood.baseline() for likelihood in self.likelihoods]
