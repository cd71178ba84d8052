"""A task splits the data, poses its problem to a `Predictor`, and scores the predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.store import FeatureStore
from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.models.objective import Objective
from graphfill.models.predictor import Predictor, Setup
from graphfill.models.registry import model_config, model_type
from graphfill.runtime.process_group import ProcessGroup
from graphfill.store.stored import StoredGraph
from graphfill.tasks.requests import Query, embedding_table
from graphfill.tasks.trained import ModelMetadata, TrainedModel


class Task(ABC):
    """One worker's side of a run."""

    objective: Objective | None  # what `Predictor.fit` left for the training loop

    @abstractmethod
    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None: ...

    @classmethod
    def resolve(cls, graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        """Check the settings against the graph, and fill in those left out. It starts nothing."""
        model = model_config(config)
        return config.with_defaults(model.defaults(graph, cls.batch_size(graph, config)))

    @staticmethod
    @abstractmethod
    def batch_size(graph: StoredGraph, config: TrainConfig) -> int:
        """The default that it suggests. Raises `InputError` if the graph cannot serve the task."""

    @abstractmethod
    def evaluate(self) -> tuple[dict[str, Any], TrainedModel]:
        """After training: the scores for `metrics.json`, and the model to store."""

    @staticmethod
    def full_view(
        graph: StoredGraph, rows: FeatureStore, column_stats: Sequence[ColumnType]
    ) -> View:
        """The view in which no cell is hidden."""
        return View(graph, rows, column_stats, shown=None)

    @classmethod
    def predict(
        cls,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        trained_model: TrainedModel,
        query: Query,
        process_group: ProcessGroup,
    ) -> Iterator[pa.Table]:
        """This worker's shard of the predictions, in one or more pieces of one schema."""
        predictor = load_predictor(config, trained_model, process_group)
        view = cls.full_view(graph, rows, trained_model.column_stats)
        if not query.embeddings:
            return cls.tables(predictor, view, trained_model, query)
        if not model_type(config).has_embeddings:
            raise InputError(f"--model {config.model} has no embeddings.")
        nodes = process_group.shard(query.asked(graph), predictor.chunk_size)
        return (embedding_table(graph, *piece) for piece in predictor.embed(view, nodes))

    @staticmethod
    @abstractmethod
    def tables(
        predictor: Predictor[Any, Any], view: View, trained_model: TrainedModel, query: Query
    ) -> Iterator[pa.Table]:
        """`predict`, unless the query is for embeddings."""


def build_predictor(
    config: TrainConfig,
    column_stats: Sequence[ColumnType],
    metadata: ModelMetadata,
    process_group: ProcessGroup,
) -> Predictor[Any, Any]:
    setup = Setup(
        process_group=process_group,
        column_stats=column_stats,
        nodes=metadata.nodes,
        targets=metadata.targets,
        wide=metadata.wide,
        uses_row_features=metadata.uses_row_features,
        classes=len(metadata.classes),
        multilabel=metadata.multilabel,
    )
    return model_config(config).predictor(setup)


def load_predictor(
    config: TrainConfig, trained_model: TrainedModel, process_group: ProcessGroup
) -> Predictor[Any, Any]:
    column_stats, metadata = trained_model.column_stats, trained_model.metadata
    predictor = build_predictor(config, column_stats, metadata, process_group)
    trained_model.load_into(predictor.state)
    return predictor
