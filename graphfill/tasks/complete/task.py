"""The completion task, from the split to the predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import FeatureStore
from graphfill.features.tensors import stays_sparse
from graphfill.features.types import ColumnType
from graphfill.features.types.base import Calibration
from graphfill.features.view import View, any_known
from graphfill.models.sat.attributes import LATENT
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.seeds import Split
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Task
from graphfill.tasks.complete.baselines import NeighborMean, Popular
from graphfill.tasks.complete.estimates import select
from graphfill.tasks.complete.filled import filled_table
from graphfill.tasks.complete.predictions import prediction_table
from graphfill.tasks.complete.problem import (
    Completer,
    Problem,
    choose_targets,
    is_wide,
    shown_nodes,
)
from graphfill.tasks.complete.propagation import Propagation
from graphfill.tasks.complete.sat import SAT_CHUNK, SatCompleter
from graphfill.tasks.complete.scores import (
    ColumnScores,
    beats,
    calibrate,
    mean_scores,
    merit,
    score,
)
from graphfill.tasks.requests import Query, embedding_table
from graphfill.tasks.splits import SCORED, STAGES, input_columns, split_nodes
from graphfill.tasks.trained import ModelMetadata, TrainedModel, weights_of

COMPLETERS: dict[str, type[Completer]] = {
    "sat": SatCompleter,
    "popular": Popular,
    "neighbor-mean": NeighborMean,
    "propagation": Propagation,
}
COMPARED = ("popular", "neighbor-mean")  # every run is scored beside these


class Completion(Task):
    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        wanted, split = _divide(graph, config)
        shown = shown_nodes(graph, config, split, wanted)
        column_stats = fit_statistics(graph, rows, shown, input_columns(graph, config), wanted)
        names = {graph.manifest.columns[place].name for place in wanted}
        targets = [place for place, stats in enumerate(column_stats) if stats.column.name in names]
        if not targets:
            raise InputError("The training nodes have no values to learn from. Change --split.")

        self.problem = Problem(
            View(graph, rows, column_stats, shown), split, targets, process_group
        )
        own = config.encoder == "walk" and (len(column_stats) > 1 or column_stats[0].scalar)
        wide = _wide(column_stats, config)
        self.completer = COMPLETERS[config.model](
            config,
            column_stats,
            targets,
            graph.manifest.nodes,
            process_group,
            uses_row_features=own,
            wide=wide,
        )
        self.objective = self.completer.prepare(self.problem)

    @staticmethod
    def resolve(graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        _, split = _divide(graph, config)
        completer = COMPLETERS[config.model]
        return config.with_defaults(completer.defaults(config, graph, len(split.train)))

    def conclude(self) -> tuple[dict[str, Any], TrainedModel]:
        completer, problem = self.completer, self.problem
        column_stats, targets = completer.column_stats, problem.targets
        calibrations = calibrate(completer, problem)
        scored, baselines = self._score(completer, calibrations), {}
        for name in COMPARED:
            config = TrainConfig(model=name)
            plain = COMPLETERS[name](
                config,
                column_stats,
                targets,
                completer.nodes,
                problem.process_group,
                wide=_wide(column_stats, config),
            )
            baselines[name] = self._score(plain, calibrate(plain, problem))

        columns: dict[str, dict[str, Any]] = {}
        for position, (target, stages) in enumerate(zip(targets, scored)):
            others = {name: _scores(found[position]) for name, found in baselines.items()}
            best, test = max(others, key=lambda name: merit(others[name]["test"])), stages["test"]
            columns[column_stats[target].column.name] = _scores(stages) | {
                "baseline": {"model": best} | others[best],
                "popular": others["popular"],
                "test_cells": test.cells,
                "predictable": beats(test.scores, others["popular"]["test"], test.cells)
                if test.cells
                else None,
                "reliability": test.reliability.tolist(),
            }
        metrics = {stage: mean_scores([c[stage] for c in columns.values()]) for stage in STAGES}
        metadata = ModelMetadata.of(
            problem.view.graph,
            targets=targets,
            uses_row_features=completer.uses_row_features,
            wide=completer.wide,
        )
        trained_model = TrainedModel(
            metadata, column_stats, weights_of(completer.model), calibrations
        )
        return metrics | {"columns": columns}, trained_model

    def _score(
        self, completer: Completer, calibrations: Sequence[Calibration]
    ) -> list[dict[str, ColumnScores]]:
        """For each target, its scores by stage."""
        held_out = (np.sort(getattr(self.problem.split, stage)[:SCORED]) for stage in STAGES)
        by_stage = [score(completer, self.problem, calibrations, nodes) for nodes in held_out]
        return [dict(zip(STAGES, column)) for column in zip(*by_stage)]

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
        completer = _load(config, trained_model, process_group)
        view = View(graph, rows, completer.column_stats, shown=None)
        if query.filled:
            yield from filled_table(completer, trained_model.calibrations, view, query)
            return
        asked, unit = query.asked(graph), completer.chunk_size(SAT_CHUNK)
        if query.embeddings:
            if not isinstance(completer, SatCompleter):
                raise InputError(f"--model {config.model} has no embeddings.")
            yield embedding_table(graph, asked[:0], torch.empty(0, LATENT))
            for piece in completer.embed(view, process_group.shard(asked, unit)):
                yield embedding_table(graph, *piece)
            return
        yield from prediction_table(completer, trained_model.calibrations, view, query, unit)


def restore(
    graph: StoredGraph,
    rows: FeatureStore,
    config: TrainConfig,
    trained_model: TrainedModel,
    stage: str,
    process_group: ProcessGroup,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A stage's stable ids, and their cells as the model estimates them from the training view."""
    completer = _load(config, trained_model, process_group)
    wanted, split = _divide(graph, config)
    view = View(graph, rows, completer.column_stats, shown_nodes(graph, config, split, wanted))
    nodes = getattr(split, stage)
    columns = zip(*(estimates for _, estimates in completer.estimate(view, nodes)))
    matrices = {}
    for target, calibration, pieces in zip(completer.targets, trained_model.calibrations, columns):
        stats = completer.column_stats[target]
        estimates = (select(piece, np.arange(len(piece))) for piece in pieces)
        matrices[stats.column.name] = np.concatenate(
            [stats.restored(each, calibration) for each in estimates]
        )
    return graph.topology.stable_ids[nodes], matrices


def _scores(stages: dict[str, ColumnScores]) -> dict[str, Any]:
    return {stage: column.scores for stage, column in stages.items()}


def _wide(column_stats: Sequence[ColumnType], config: TrainConfig) -> list[int]:
    return [
        place
        for place, c in enumerate(column_stats)
        if is_wide(c.column, config) and stays_sparse(c)
    ]


def _divide(graph: StoredGraph, config: TrainConfig) -> tuple[list[int], Split]:
    """The columns to fill, and a split of the nodes that have a known cell in one."""
    wanted = choose_targets(graph, config)
    return wanted, split_nodes(graph, config, any_known(graph, wanted))


def _load(
    config: TrainConfig, trained_model: TrainedModel, process_group: ProcessGroup
) -> Completer:
    metadata = trained_model.metadata
    completer = COMPLETERS[config.model](
        config,
        trained_model.column_stats,
        list(metadata.targets),
        metadata.nodes,
        process_group,
        uses_row_features=metadata.uses_row_features,
        wide=metadata.wide,
    )
    trained_model.load_into(completer.model)
    return completer
