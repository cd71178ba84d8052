"""The completion task, from the split to the predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import FeatureStore
from graphfill.features.types.base import Calibration
from graphfill.features.view import View, any_known
from graphfill.models.completion.base import AnyCellPredictor, CompletionProblem
from graphfill.models.completion.estimates import select
from graphfill.models.registry import REFERENCES, model_config
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.seeds import Split, default_batch_size
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Task, build_predictor, load_predictor
from graphfill.tasks.complete.filled import filled_table
from graphfill.tasks.complete.predictions import prediction_table
from graphfill.tasks.complete.scores import (
    ColumnScores,
    beats,
    calibrate,
    main_score,
    mean_scores,
    score,
)
from graphfill.tasks.complete.targets import choose_targets, shown_nodes
from graphfill.tasks.requests import Query
from graphfill.tasks.splits import STAGES, input_columns, scored_nodes, split_nodes
from graphfill.tasks.trained import ModelMetadata, TrainedModel, weights_of

ByStage = dict[str, ColumnScores]


class Completion(Task):
    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        wanted, split = _targets_and_split(graph, config)
        shown = shown_nodes(graph, config, split, wanted)
        column_stats = fit_statistics(graph, rows, shown, input_columns(graph, config), wanted)
        names = {graph.manifest.columns[index].name for index in wanted}
        self.targets = [i for i, stats in enumerate(column_stats) if stats.column.name in names]
        if not self.targets:
            raise InputError("The training nodes have no values to learn from. Change --split.")
        self.column_stats, self.process_group = column_stats, process_group
        self.problem = CompletionProblem(View(graph, rows, column_stats, shown), split)
        self.problem.view.keep(np.concatenate([scored_nodes(split, stage) for stage in STAGES]))
        self.metadata, self.predictor = self._build(config)
        self.objective = self.predictor.fit(self.problem)

    @staticmethod
    def batch_size(graph: StoredGraph, config: TrainConfig) -> int:
        return default_batch_size(len(_targets_and_split(graph, config)[1].train))

    def evaluate(self) -> tuple[dict[str, Any], TrainedModel]:
        self.predictor.finish(self.problem)
        calibrations = calibrate(self.predictor, self.problem)
        scored, references = self._score(self.predictor, calibrations), {}
        for name in REFERENCES:
            _, reference = self._build(TrainConfig(model=name))
            references[name] = self._score(reference, calibrate(reference, self.problem))

        columns = {
            self.column_stats[target].column.name: _column_metrics(
                scored[position], {name: found[position] for name, found in references.items()}
            )
            for position, target in enumerate(self.targets)
        }
        metrics = {stage: mean_scores([c[stage] for c in columns.values()]) for stage in STAGES}
        weights = weights_of(self.predictor.state)
        trained_model = TrainedModel(self.metadata, self.column_stats, weights, calibrations)
        return metrics | {"columns": columns}, trained_model

    @staticmethod
    def tables(
        predictor: AnyCellPredictor, view: View, trained_model: TrainedModel, query: Query
    ) -> Iterator[pa.Table]:
        write = filled_table if query.filled else prediction_table
        return write(predictor, trained_model.calibrations, view, query)

    def _build(self, config: TrainConfig) -> tuple[ModelMetadata, AnyCellPredictor]:
        model = model_config(config)
        metadata = ModelMetadata.of(
            self.problem.view.graph,
            targets=self.targets,
            uses_row_features=model.uses_row_features(self.column_stats),
            wide=model.wide_columns(self.column_stats),
        )
        return metadata, build_predictor(config, self.column_stats, metadata, self.process_group)

    def _score(
        self, predictor: AnyCellPredictor, calibrations: Sequence[Calibration]
    ) -> list[ByStage]:
        """One for each target."""
        view, split = self.problem.view, self.problem.split
        groups = [scored_nodes(split, stage) for stage in STAGES]
        return [
            dict(zip(STAGES, column)) for column in score(predictor, view, calibrations, groups)
        ]


def restore(
    graph: StoredGraph,
    rows: FeatureStore,
    config: TrainConfig,
    trained_model: TrainedModel,
    stage: str,
    process_group: ProcessGroup,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A stage's stable ids, and their cells as the model estimates them from the training view."""
    predictor = load_predictor(config, trained_model, process_group)
    wanted, split = _targets_and_split(graph, config)
    view = View(graph, rows, trained_model.column_stats, shown_nodes(graph, config, split, wanted))
    nodes, targets = getattr(split, stage), trained_model.metadata.targets
    columns = zip(*(estimates for _, estimates in predictor.predict(view, nodes)))
    matrices = {}
    for target, calibration, pieces in zip(targets, trained_model.calibrations, columns):
        stats = view.column_stats[target]
        estimates = (select(piece, np.arange(len(piece))) for piece in pieces)
        matrices[stats.column.name] = np.concatenate(
            [stats.restored(each, calibration) for each in estimates]
        )
    return graph.topology.stable_ids[nodes], matrices


def _column_metrics(model: ByStage, references: dict[str, ByStage]) -> dict[str, Any]:
    """One column's entry in `metrics.json`."""

    def scores(stages: ByStage) -> dict[str, Any]:
        return {stage: column.scores for stage, column in stages.items()}

    best = max(references, key=lambda name: main_score(references[name]["test"].scores))
    constant, test = references[REFERENCES[0]], model["test"]
    predictable = beats(test.scores, constant["test"].scores, test.cells) if test.cells else None
    return scores(model) | {
        "baseline": {"model": best} | scores(references[best]),
        REFERENCES[0]: scores(constant),
        "test_cells": test.cells,
        "predictable": predictable,
        "reliability": test.reliability.tolist(),
    }


def _targets_and_split(graph: StoredGraph, config: TrainConfig) -> tuple[list[int], Split]:
    """The columns to fill, and a split of the nodes that have a known cell in one."""
    wanted = choose_targets(graph, config)
    return wanted, split_nodes(graph, config, any_known(graph, wanted))
