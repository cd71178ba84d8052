"""What classification and link prediction ask of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.ops.matrix import DenseMatrix, Matrix
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import Key, key
from graphfill.sampler.subgraph import at_least
from graphfill.tasks.reading import Reader, Readers

FINAL_FANOUT = 128  # scoring and prediction look at this many neighbours, unless training saw more
DEFAULTS = {
    "hidden": 64,
    "dropout": 0.3,
    "learning_rate": 0.005,
    "fanout": "15,10",
    "supervised_weight": 1.0,
    "epochs": 300,
    "patience": 6,
}


@dataclass
class Embedder(ABC):
    config: TrainConfig
    column_stats: Sequence[ColumnType]
    nodes: int  # in the graph that it is trained on
    process_group: ProcessGroup

    def __post_init__(self) -> None:
        self.readers = Readers(self.config, self.process_group)

    @staticmethod
    def defaults(config: TrainConfig, nodes: int) -> dict[str, Any]:
        return DEFAULTS

    @abstractmethod
    def build(self, classes: int | None) -> tuple[nn.Module, int | None]:
        """An encoder, whose call on a sample gives the seeds' embeddings and its own loss terms;
        and the embeddings' width, or None if they are already a score for each class."""

    @abstractmethod
    def sample(self, view: View, seeds: np.ndarray, all_seeds: int, step: int) -> tuple[Any, int]:
        """The encoder's input for this worker's seeds, and its edge count."""

    @abstractmethod
    def embed(self, encoder: Any, view: View, nodes: np.ndarray, quick: bool = False) -> Tensor:
        """[nodes, width], the same each time. `quick` may sample as few neighbours as training.

        All workers must call it. Past the budget, the result is on the CPU, in a scratch file.
        """

    def stacked(self, pieces: Iterator[Tensor], rows: int, view: View) -> Tensor:
        first, done = next(pieces), 0
        table = self.process_group.table(rows, first.shape[1], view.graph.budget)
        for piece in chain([first], pieces):
            table[done : done + len(piece)], done = piece, done + len(piece)
        return table

    @property
    def widths(self) -> list[int]:
        return [stats.column.width for stats in self.column_stats] or [2]

    def columns(self, reader: Reader, nodes: Tensor) -> list[Matrix]:
        """The nodes' cells. A graph without attributes offers a constant and the degree."""
        if self.column_stats:
            return reader.columns(nodes)
        degrees = reader.degrees(nodes).log1p()
        ones = torch.ones_like(degrees)
        return [DenseMatrix(ones.bool(), torch.stack([ones, degrees - 1], 1))]

    def host_columns(self, view: View, nodes: np.ndarray) -> list[Matrix]:
        reader = self.readers.evaluation(view)
        return self.columns(reader, reader.nodes(nodes))

    def evaluation(self, quick: bool) -> tuple[list[int], Key]:
        """The fan-outs and the stream."""
        fanouts = at_least(self.fanouts, 0 if quick else FINAL_FANOUT)
        return fanouts, key(self.config.seed, "neighbors", "evaluation")

    @property
    def fanouts(self) -> list[int]:
        return [0] * len(self.config.fanouts) if self.config.model == "mlp" else self.config.fanouts
