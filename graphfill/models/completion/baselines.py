"""Two baselines that learn nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy
import torch

from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.models.completion.base import CellPredictor, Estimates, wide_and_sparse
from graphfill.models.completion.estimates import RawEstimate, Votes
from graphfill.models.config import ModelConfig
from graphfill.models.predictor import Setup
from graphfill.runtime.random import key
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.samplers import sample_neighbors
from graphfill.sampler.seeds import chunks
from graphfill.store.columns import Cells

PRIOR_WEIGHT = 1e-3  # in neighbours: enough to break ties, and to serve a node that has none


class Popular(CellPredictor):
    """The commonest values, or the mean, for every node."""

    def predict(self, view: View, items: np.ndarray) -> Estimates:
        for chunk in chunks(items, self.chunk_size):
            yield chunk, [self._column(target, len(chunk)) for target in self.targets]

    def _column(self, target: int, rows: int) -> RawEstimate:
        mean = self.column_stats[target].mean
        if target in self.setup.wide:
            return Votes(scipy.sparse.csr_array((rows, len(mean)), dtype=np.float32), mean)
        return torch.tensor(mean).expand(rows, -1)


class NeighborMean(CellPredictor):
    """The weighted mean of the neighbours' known cells: the SAT paper's NeighAggre."""

    def predict(self, view: View, items: np.ndarray) -> Estimates:
        def estimate(chunk: np.ndarray) -> tuple[np.ndarray, list[RawEstimate]]:
            subgraph = sample_neighbors(view.topology, chunk, [-1], key())
            (block,), cells = subgraph.blocks, view.cells(subgraph.nodes.numpy())
            weights = torch.ones(subgraph.edges) if block.weights is None else block.weights
            entries = weights.numpy(), block.sources.numpy(), block.indptr.numpy()
            adjacency = scipy.sparse.csr_array(entries, (len(chunk), len(subgraph.nodes)))
            return chunk, [
                self._column(target, adjacency, cells[target]) for target in self.targets
            ]

        return self.process_group.prefetch(estimate, chunks(items, self.chunk_size))

    def _column(self, target: int, adjacency: scipy.sparse.csr_array, cells: Cells) -> RawEstimate:
        stats = self.column_stats[target]
        totals = adjacency @ as_scipy(cells, stats.column.width)
        floor = PRIOR_WEIGHT * stats.mean
        if target in self.setup.wide:
            return Votes(totals, floor)
        counts = (adjacency @ cells.known)[:, None]
        return torch.from_numpy((totals + floor) / (counts + PRIOR_WEIGHT))


@dataclass(frozen=True, kw_only=True)
class PopularConfig(ModelConfig):
    is_constant: ClassVar[bool] = True

    def predictor(self, setup: Setup) -> Popular:
        return Popular(setup)

    def wide_columns(self, column_stats: Sequence[ColumnType]) -> list[int]:
        return wide_and_sparse(column_stats)


@dataclass(frozen=True, kw_only=True)
class NeighborMeanConfig(ModelConfig):
    def predictor(self, setup: Setup) -> NeighborMean:
        return NeighborMean(setup)

    def wide_columns(self, column_stats: Sequence[ColumnType]) -> list[int]:
        return wide_and_sparse(column_stats)


def as_scipy(cells: Cells, width: int) -> scipy.sparse.csr_array | np.ndarray:
    if isinstance(matrix := cells.matrix, Sparse):
        return scipy.sparse.csr_array(
            (matrix.values, matrix.indices, matrix.indptr), (len(matrix), width)
        )
    return matrix
