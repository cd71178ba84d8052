"""The base of every model's config: its settings, its traits, and how to build its predictor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from graphfill.config import TrainConfig, parse_fanouts
from graphfill.features.types import ColumnType
from graphfill.models.predictor import Predictor, Setup
from graphfill.store.stored import StoredGraph


@dataclass(frozen=True, kw_only=True)
class ModelConfig(ABC):
    """A field with the name of a `TrainConfig` field is set by that flag, and gives its default."""

    tasks: ClassVar[Sequence[str]] = ("complete",)
    trains: ClassVar[bool] = False  # whether it takes gradient steps, which workers can divide
    is_constant: ClassVar[bool] = False  # whether it predicts the same for every node
    has_embeddings: ClassVar[bool] = False
    has_attention: ClassVar[bool] = False  # for `Run.attention`
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # other defaults, by --preset

    model: str = ""
    task: str = "complete"
    preset: str = "tuned"
    seed: int = 0

    @abstractmethod
    def predictor(self, setup: Setup) -> Predictor[Any, Any]:
        """An unfitted predictor for `self.task`."""

    @classmethod
    def settings(cls) -> set[str]:
        """The names of the flags that it reads."""
        return {item.name for item in fields(cls)} & {item.name for item in fields(TrainConfig)}

    @classmethod
    def of(cls, config: TrainConfig) -> Self:
        given = {name: v for name in cls.settings() if (v := getattr(config, name)) is not None}
        return cls(**{**cls.presets.get(config.preset, {}), **given})

    def defaults(self, graph: StoredGraph, batch_size: int) -> dict[str, Any]:
        """Values for the flags that were left out; `batch_size` is the task's suggestion.
        Raises `InputError` if the settings do not suit each other, or the graph."""
        return {name: getattr(self, name) for name in self.settings()}

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    def wide_columns(self, column_stats: Sequence[ColumnType]) -> list[int]:
        """In completion: the columns with too many values to give each node a dense row."""
        return []

    def uses_row_features(self, column_stats: Sequence[ColumnType]) -> bool:
        """In completion: whether a node's other columns help to fill each one."""
        return False


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(ModelConfig):
    """The settings of every model that is trained by gradient descent. See `TrainConfig`."""

    trains: ClassVar[bool] = True

    hidden: int = 64
    dropout: float = 0.3
    learning_rate: float = 0.005
    epochs: int = 300
    patience: int = 6
    batch_size: int = 0  # 0 until `defaults` has chosen it
    fanout: str | None = "15,10"
    sampler: str = "native"
    supervised_weight: float = 1.0

    def defaults(self, graph: StoredGraph, batch_size: int) -> dict[str, Any]:
        defaults = super().defaults(graph, batch_size)
        if self.task == "complete":
            del defaults["supervised_weight"]
        return defaults | {"batch_size": self.batch_size or batch_size}

    @property
    def fanouts(self) -> list[int]:
        """One for each layer, from the seeds outward."""
        return parse_fanouts(self.fanout)
