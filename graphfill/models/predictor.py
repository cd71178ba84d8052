"""What a task asks of a model, be it a network or a baseline."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.models.objective import Objective
from graphfill.runtime.process_group import ProcessGroup


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a predictor is built from, beside its config. It is the same when a run is loaded."""

    process_group: ProcessGroup
    column_stats: Sequence[ColumnType]
    nodes: int  # in the graph that it is trained on
    # Of completion. Columns are given by their index into `column_stats`.
    targets: Sequence[int] = ()
    wide: Sequence[int] = ()  # see `ModelConfig.wide_columns`
    uses_row_features: bool = False
    # Of classification.
    classes: int = 0
    multilabel: bool = False


class Predictor[Problem, Prediction](ABC):
    """One worker's copy of a model. Every worker must make the same calls, on its own shard.

    | task     | `fit` takes             | `predict` takes | and yields            |
    |----------|-------------------------|-----------------|-----------------------|
    | complete | `CompletionProblem`     | [n] nodes       | an estimate by target |
    | classify | `ClassificationProblem` | [n] nodes       | `ClassPrediction`     |
    | link     | `LinkProblem`           | [2, n] nodes    | [n] log-odds          |
    """

    state: nn.Module  # all that it has learned. The run stores its state dict.
    chunk_size = 1 << 12  # how many items it predicts at once. Workers' shards start at multiples.

    def __init__(self, setup: Setup) -> None:
        self.setup, self.process_group, self.state = setup, setup.process_group, nn.Module()

    def fit(self, problem: Problem) -> Objective | None:
        """Learn what needs no gradient. Return the rest, for the training loop to minimise."""
        return None

    def finish(self, problem: Problem) -> None:  # noqa: B027
        """Called once after the training loop, with the best weights loaded."""

    @abstractmethod
    def predict(self, view: View, items: np.ndarray) -> Iterator[tuple[np.ndarray, Prediction]]:
        """Consecutive chunks of the items, each with its prediction."""

    def embed(self, view: View, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """One or more consecutive chunks of the nodes, each with its embeddings [chunk, width].
        Only a model whose config `has_embeddings` is asked."""
        raise NotImplementedError
