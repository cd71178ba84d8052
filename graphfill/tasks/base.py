"""What the training loop asks of a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from torch import nn

from graphfill.config import TrainConfig
from graphfill.features.store import FeatureStore
from graphfill.runtime.process_group import ProcessGroup
from graphfill.store.stored import StoredGraph
from graphfill.tasks.requests import Query
from graphfill.tasks.trained import TrainedModel

BLEND_WEIGHTS = (
    0.0,
    0.25,
    0.5,
    0.75,
    1.0,
)  # the shares of a correction that validation chooses among


@dataclass(frozen=True)
class Step:
    """One worker's input to one step."""

    batch: Any  # on the device
    seeds: int
    edges: int  # that the model aggregates over


@dataclass(frozen=True)
class Group:
    """Weights that Adam steps alike."""

    weights: list[nn.Parameter]
    rate: float
    decay: float
    decoupled: bool = True  # the decay is AdamW's, and not a term of the loss


class Objective(ABC):
    """Something to minimise. `model(batch)` gives this worker's part of each term of the loss."""

    model: nn.Module
    steps_per_epoch: int
    average: float  # the decay of the running mean of the weights; 0 keeps the latest
    least_gain = 1e-4  # the share by which the cost must fall for patience to start over

    @abstractmethod
    def groups(self) -> list[Group]: ...

    @abstractmethod
    def step(self, number: int) -> Step:
        """A pure function of the number. It is called on loader threads."""

    @abstractmethod
    def validate(self, model: nn.Module) -> dict[str, float]:
        """Figures that all workers agree on. The least `cost` wins, or else the last step."""


class Task(ABC):
    """One worker's side of a run."""

    objective: Objective | None  # None for a baseline that takes no steps

    @abstractmethod
    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def resolve(graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        """Check the settings against the graph, and fill in those left out. It starts nothing."""

    @abstractmethod
    def conclude(self) -> tuple[dict[str, Any], TrainedModel]:
        """After training: the scores, and what to keep."""

    @classmethod
    @abstractmethod
    def predict(
        cls,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        trained_model: TrainedModel,
        query: Query,
        process_group: ProcessGroup,
    ) -> Iterator[pa.Table]:
        """This worker's run of the predictions, in one or more pieces of one schema."""
