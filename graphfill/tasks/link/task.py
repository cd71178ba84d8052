"""The link task. Edges are held out; attributes are inputs, so all of them are seen."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import FeatureStore
from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.models.predictor import Predictor
from graphfill.models.supervised.link import LinkProblem
from graphfill.ops.platt import Platt, reliability_bins
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import key
from graphfill.sampler.edges import non_edges, oriented, sample_negative_nodes
from graphfill.sampler.overlap import common_neighbors
from graphfill.sampler.pairs import NONE
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Task, build_predictor
from graphfill.tasks.link import suggest
from graphfill.tasks.link.scores import pair_scores, rank_scores, ranks
from graphfill.tasks.link.split import split_edges
from graphfill.tasks.requests import Query
from graphfill.tasks.splits import SCORED, STAGES, input_columns
from graphfill.tasks.trained import ModelMetadata, TrainedModel, weights_of

MONITORED = 2048  # validation edges that early stopping looks at
RANKED, NEGATIVES = 1000, 100  # for MRR and hits: edges of a stage, and negatives for each
NEGATIVES_KEY = "rivals"  # names their random key; another name would change every result


@dataclass(frozen=True)
class _StageResult:
    scores: dict[str, float]
    outputs: np.ndarray  # [pairs]: the scorer's, for the stage's edges and as many non-edges
    is_edge: np.ndarray  # [pairs] bool


class Linking(Task):
    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        self.seed, self.process_group = config.seed, process_group
        everyone, inputs = graph.topology.by_stable_id, input_columns(graph, config)
        view = self.full_view(graph, rows, fit_statistics(graph, rows, everyone, inputs))
        self.all_edges, self.split = view.topology, split_edges(graph, view.topology, config)
        self.view, self.metadata = view.on(self.split.train), ModelMetadata.of(graph)
        self.problem = LinkProblem(self.view, *self._pairs("validation", MONITORED))
        self.predictor: Predictor[LinkProblem, np.ndarray] = build_predictor(
            config, view.column_stats, self.metadata, process_group
        )
        self.objective = self.predictor.fit(self.problem)

    @staticmethod
    def batch_size(graph: StoredGraph, config: TrainConfig) -> int:
        if config.split_time and "times" not in graph.arrays:
            raise InputError(f"--split-time: {graph.root} has no times. Import it with --time COL.")
        return 256

    @staticmethod
    def full_view(
        graph: StoredGraph, rows: FeatureStore, column_stats: Sequence[ColumnType]
    ) -> View:
        """Pairs are scored without direction, and their neighbours sampled without weights."""
        view = View(graph, rows, column_stats, shown=None)
        plain = graph.topology
        if graph.sampled.indptr is plain.indptr:
            return view.on(replace(view.topology, weights=None, cumulative_weights=None))
        return view.on(replace(plain, lists=plain.neighbors))

    @staticmethod
    def tables(
        predictor: Predictor[Any, Any], view: View, trained_model: TrainedModel, query: Query
    ) -> Iterator[pa.Table]:
        assert trained_model.link_calibration
        return suggest.tables(predictor, view, trained_model.link_calibration, query)

    def evaluate(self) -> tuple[dict[str, Any], TrainedModel]:
        self.predictor.finish(self.problem)

        def by_model(pairs: np.ndarray) -> np.ndarray:
            return np.concatenate([piece for _, piece in self.predictor.predict(self.view, pairs)])

        def by_common_neighbors(pairs: np.ndarray) -> np.ndarray:
            return common_neighbors(self.view.topology, *pairs)[:, 0]

        validation, test = (self._score(stage, by_model) for stage in STAGES)
        baseline = {stage: self._score(stage, by_common_neighbors).scores for stage in STAGES}
        platt = Platt.fit(validation.outputs, validation.is_edge)
        scores: dict[str, Any] = {"validation": validation.scores, "test": test.scores}
        column = scores | {
            "baseline": {"model": "common-neighbors", **baseline},
            "reliability": reliability_bins(platt(test.outputs), test.is_edge).tolist(),
        }
        weights = weights_of(self.predictor.state)
        trained = TrainedModel(
            self.metadata, self.view.column_stats, weights, link_calibration=platt
        )
        return scores | {"columns": {"edges": column}}, trained

    def _pairs(self, stage: str, most: int) -> tuple[np.ndarray, np.ndarray]:
        """This worker's shard of a stage's edges, and as many pairs that are edges in no stage."""
        edges = getattr(self.split, stage)[:most]
        local = self.process_group.shard(np.arange(len(edges)))
        positives = oriented(self.all_edges, edges[local], key(self.seed, stage, "ends"))
        return positives, non_edges(self.all_edges, key(self.seed, stage, "non-edges"), local)

    def _score(self, stage: str, scorer: Callable[[np.ndarray], np.ndarray]) -> _StageResult:
        """`scorer` maps [2, pairs] nodes to [pairs], and is called once."""
        positives, negatives = self._pairs(stage, SCORED)
        ranked, _ = self._pairs(stage, RANKED)
        local = self.process_group.shard(np.arange(min(RANKED, len(getattr(self.split, stage)))))
        counters = (local[:, None] * NEGATIVES + np.arange(NEGATIVES)).ravel()
        sources, draw_key = ranked[0].repeat(NEGATIVES), key(self.seed, stage, NEGATIVES_KEY)
        targets = sample_negative_nodes(self.all_edges, sources, draw_key, counters)
        found = targets != NONE  # a node that is linked to all others has no negatives
        corrupted = np.stack([sources, np.where(found, targets, sources)])

        groups = [positives, negatives, ranked, corrupted]
        bounds = np.cumsum([group.shape[1] for group in groups[:-1]])
        *outputs, of_ranked, of_corrupted = np.split(scorer(np.concatenate(groups, 1)), bounds)
        edge_ranks = ranks(of_ranked, np.where(found, of_corrupted, -np.inf).reshape(-1, NEGATIVES))
        edge_ranks = edge_ranks[found.reshape(-1, NEGATIVES).any(1)]
        gathered = self.process_group.all_gather([*outputs, edge_ranks])
        of_edges, of_non_edges, edge_ranks = map(np.concatenate, zip(*gathered))
        both = np.concatenate([of_edges, of_non_edges])
        scores = pair_scores(of_edges, of_non_edges) | rank_scores(edge_ranks)
        return _StageResult(scores, both, np.arange(len(both)) < len(of_edges))
