"""SAT as an encoder: both of a node's codes, trained with SAT's own terms beside the task's."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.view import View
from graphfill.models.encoders import Terms
from graphfill.models.sat.attributes import LATENT
from graphfill.models.sat.model import SAT, SatBatch
from graphfill.ops.matrix import Matrix
from graphfill.tasks.embedding.base import Embedder
from graphfill.tasks.requests import chunks
from graphfill.tasks.sat_batches import SatSampler
from graphfill.tasks.sat_settings import sat_defaults, sat_settings


class SatEncoder(nn.Module):
    def __init__(self, sat: SAT) -> None:
        super().__init__()
        self.sat = sat

    def forward(self, batch: SatBatch) -> tuple[Tensor, Terms]:
        z_x, z_a, terms = self.sat.codes_and_terms(batch)
        return self.join(z_x, z_a, batch.truths), terms

    @staticmethod
    def join(z_x: Tensor, z_a: Tensor, columns: list[Matrix]) -> Tensor:
        """The codes share a space, so z_a stands in where a node has no attributes."""
        known = torch.stack([column.known for column in columns], 1).any(1, keepdim=True)
        return torch.cat([torch.where(known, z_x, z_a), z_a], 1)


class SatEmbedder(Embedder):
    def __post_init__(self) -> None:
        if not self.column_stats:
            raise InputError("--model sat needs attributes, and the graph has none. Use api-gnn.")
        self.targets = range(len(self.column_stats))
        self.sampler = SatSampler(self.config, self.targets, self.process_group)

    @staticmethod
    def defaults(config: TrainConfig, nodes: int) -> dict[str, Any]:
        defaults = sat_defaults(config, nodes)
        return defaults | {
            "supervised_weight": defaults["cross_weight"] if config.preset == "paper" else 1.0
        }

    def build(self, classes: int | None) -> tuple[nn.Module, int | None]:
        return SatEncoder(
            SAT(self.column_stats, self.targets, self.nodes, sat_settings(self.config))
        ), 2 * LATENT

    def sample(self, view: View, seeds: np.ndarray, all_seeds: int, step: int) -> tuple[Any, int]:
        return self.sampler.batch(view, seeds, all_seeds, step)

    @torch.no_grad()
    def embed(
        self, encoder: SatEncoder, view: View, nodes: np.ndarray, quick: bool = False
    ) -> Tensor:
        sat = encoder.sat

        def evaluate(chunk: np.ndarray) -> Tensor:
            structure, columns = self.sampler.evaluation(view, chunk, with_cells=True)
            z_a = sat.read_structure(structure, 0).codes
            return encoder.join(sat.encode_attributes(columns), z_a, columns)

        return self.stacked(
            self.process_group.map(evaluate, chunks(nodes, 1024) or [nodes]), len(nodes), view
        )
