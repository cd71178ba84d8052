"""Completion with SAT."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from graphfill.features.tensors import stays_sparse, to_matrices
from graphfill.features.view import View
from graphfill.models.completion.base import CellPredictor, CompletionProblem, Estimates
from graphfill.models.completion.estimates import RawEstimate
from graphfill.models.objective import Objective
from graphfill.models.predictor import Setup
from graphfill.models.sat.attributes import LATENT
from graphfill.models.sat.memory import MemoryEstimate
from graphfill.models.sat.model import SAT
from graphfill.models.sat.objective import SatObjective
from graphfill.models.sat.row_path import RowFeatures
from graphfill.models.sat.sampler import MASK_KEY, SatSample
from graphfill.runtime.random import key, uniform
from graphfill.sampler.fetch import Batch
from graphfill.sampler.loader import Loader
from graphfill.sampler.seeds import Seeds, chunks

if TYPE_CHECKING:
    from graphfill.models.sat.config import SatConfig

SURVEYED = 1 << 16  # nodes on which the pattern of blanks is measured


class SatPredictor(CellPredictor):
    state: SAT
    chunk_size = 512

    def __init__(self, setup: Setup, config: SatConfig, loader: Loader[SatSample]) -> None:
        super().__init__(setup)
        self.config, self.loader = config, loader
        self.state = SAT(setup, config).to(self.process_group.device)
        row_bytes = sum(
            stats.column.width * (8 * stats.density + 4 * (not stays_sparse(stats)))
            for stats in self.column_stats
        )
        columns = len(self.column_stats)
        memory = MemoryEstimate(config.context, config.hidden, columns, row_bytes, setup.nodes)
        self.chunk_size = memory.fitting_batch_size(self.chunk_size, training=False)

    def fit(self, problem: CompletionProblem) -> Objective:
        if (row_path := self.state.row_path) is not None:
            row_path.availability.copy_(torch.from_numpy(_availability(problem, self.targets)))
        return SatObjective(self, problem)

    def predict(self, view: View, items: np.ndarray) -> Estimates:
        sat = self.state.eval()

        def complete(chunk: np.ndarray, batch: Batch[SatSample]) -> Sequence[RawEstimate]:
            return sat.complete(batch, self.row_features(view, chunk))

        return self.map_batches(view, items, complete)

    def embed(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """z_a, the code of each node's structure."""
        sat = self.state.eval()
        yield nodes[:0], torch.empty(0, LATENT)
        yield from self.map_batches(view, nodes, lambda _, batch: sat.structure_codes(batch))

    def row_features(self, view: View, nodes: np.ndarray) -> RowFeatures | None:
        """The nodes' own cells, of which the model hides each target's. A held-out node's other
        columns are hidden as often as real blanks lack them; a visible node's are all shown."""
        if not self.setup.uses_row_features:
            return None
        columns = to_matrices((truth.cells for truth in view.truths(nodes)), view.column_stats)
        draws = uniform(key(self.config.seed, MASK_KEY), view.topology.stable_ids[nodes])
        mask_draw = torch.from_numpy(draws - view.visible[nodes])
        return self.process_group.to_device(RowFeatures(columns, mask_draw))

    def map_batches[Result](
        self,
        view: View,
        nodes: np.ndarray,
        compute: Callable[[np.ndarray, Batch[SatSample]], Result],
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Chunks of the nodes, each with what `compute` gives for it and its evaluation batch."""

        def evaluate(chunk: np.ndarray) -> tuple[np.ndarray, Result]:
            if self.setup.uses_row_features:
                view.expect(chunk)
            return chunk, compute(chunk, self.loader.load(view, Seeds(chunk, self.config.seed)))

        return self.process_group.map(evaluate, chunks(nodes, self.chunk_size))


def _availability(problem: CompletionProblem, targets: Sequence[int]) -> np.ndarray:
    """[targets, columns]: see `RowPath`. It is about 1 where blanks fall at random, and 0 where
    whole rows are blank. The training nodes are weighted up to replace the held-out ones."""
    view, split = problem.view, problem.split
    nodes = view.topology.by_stable_id[:: -(-view.topology.nodes // SURVEYED)]
    held_out = np.concatenate([split.validation, split.test])
    nodes = nodes[~np.isin(nodes, held_out)]
    weights = 1 + np.isin(nodes, split.train) * len(held_out) / len(split.train)
    known = np.stack([view.graph.known(column)[nodes] for column in view.stored_columns], 1)
    groups = ~known[:, targets].T * weights, known[:, targets].T * weights
    if_blank, if_known = (group @ known / group.sum(1, keepdims=True).clip(1) for group in groups)
    return np.where(groups[0].any(1, keepdims=True), if_blank / if_known.clip(1e-9), 1).clip(0, 1)
