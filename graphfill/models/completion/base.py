"""What a predictor of cells is fitted to, and what it gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphfill.features.tensors import stays_sparse
from graphfill.features.types import ColumnType, column_type
from graphfill.features.view import View
from graphfill.models.completion.estimates import RawEstimate
from graphfill.models.predictor import Predictor, Setup
from graphfill.sampler.seeds import Split
from graphfill.store.columns import Column

Estimates = Iterator[tuple[np.ndarray, Sequence[RawEstimate]]]
CHUNK_ENTRIES = 1 << 21  # of a chunk's dense rows, so that they stay in the processor's cache


@dataclass(frozen=True)
class CompletionProblem:
    view: View  # in which the held-out nodes' cells are hidden
    split: Split


AnyCellPredictor = Predictor[CompletionProblem, Sequence[RawEstimate]]


class CellPredictor(AnyCellPredictor):
    """For each target column, `predict` gives [nodes, width] in the column's encoding.

    For a discrete column, a row need only be in proportion to the values' probabilities. A number
    may have a second entry: the expected size of its error.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.column_stats, self.targets = setup.column_stats, setup.targets
        dense = (c for index, c in enumerate(setup.column_stats) if index not in setup.wide)
        width = max(1, sum(stats.column.width for stats in dense))
        self.chunk_size = max(16, min(self.chunk_size, CHUNK_ENTRIES // width))


def is_wide(column: Column) -> bool:
    return column.width > column_type(column.kind).wide_above


def wide_and_sparse(column_stats: Sequence[ColumnType]) -> list[int]:
    """`ModelConfig.wide_columns`, for a model that can do without dense rows."""
    return [index for index, c in enumerate(column_stats) if is_wide(c.column) and stays_sparse(c)]
