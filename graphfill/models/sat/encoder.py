"""SAT as an encoder, to classify and link. Its own loss terms are trained beside the task's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphfill.features.view import View
from graphfill.models.encoder import Encoder, concatenate
from graphfill.models.objective import Losses
from graphfill.models.sat.attributes import LATENT
from graphfill.models.sat.model import SAT
from graphfill.models.sat.sampler import SatSample
from graphfill.sampler.fetch import Batch
from graphfill.sampler.loader import Loader
from graphfill.sampler.seeds import Seeds, chunks

INFERENCE_SEEDS = 1024


class SatEncoder(Encoder[SatSample]):
    """h = [z_x ‖ z_a]. The codes are in one space, so z_a replaces z_x if all cells are blank."""

    width = 2 * LATENT

    def __init__(self, sat: SAT) -> None:
        super().__init__()
        self.sat, self.replayable = sat, sat.replayable

    def forward(self, batch: Batch[SatSample]) -> tuple[Tensor, Losses]:
        columns = [column.head(batch.sample.seeds) for column in batch.columns]
        if batch.sample.draws:
            z_x, z_a, losses = self.sat.codes_and_losses(batch)
        else:
            z_x, z_a, losses = (
                self.sat.encode_attributes(columns),
                self.sat.structure_codes(batch),
                {},
            )
        known = torch.stack([column.known for column in columns], 1).any(1, keepdim=True)
        return torch.cat([torch.where(known, z_x, z_a), z_a], 1), losses

    @torch.no_grad()
    def inference(self, loader: Loader[SatSample], view: View, seeds: Seeds, quick: bool) -> Tensor:
        """Its chunks are too small to divide among cores, so each core takes whole ones."""

        def embed(chunk: np.ndarray) -> Tensor:
            return self(loader.load(view, replace(seeds, nodes=chunk)))[0]

        process_group, nodes = loader.process_group, seeds.nodes
        pieces = process_group.map(embed, chunks(nodes, INFERENCE_SEEDS) or [nodes])
        return concatenate(pieces, len(nodes), view, process_group)
