"""The link task: training steps, validation and scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.store import FeatureStore
from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.ops.platt import Platt, reliability_bins
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import key
from graphfill.sampler.overlap import common_neighbors
from graphfill.sampler.pairs import NONE, are_linked
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import BLEND_WEIGHTS, Step
from graphfill.tasks.embedding import Embedder, embedder_for
from graphfill.tasks.link import suggest
from graphfill.tasks.link.edges import (
    Folds,
    non_edges,
    oriented,
    sample_negative_nodes,
    split_edges,
)
from graphfill.tasks.link.network import FIRST, SECOND, Linker, PairReader
from graphfill.tasks.link.scores import pair_scores, rank_scores, ranks
from graphfill.tasks.requests import Query
from graphfill.tasks.splits import SCORED, STAGES
from graphfill.tasks.supervised import Supervised, Trained
from graphfill.tasks.trained import ModelMetadata, TrainedModel, weights_of

MONITORED = 2048  # validation edges that choices are made on
RANKED, NEGATIVES = 1000, 100  # for MRR and hits: edges of a stage, and strangers for each


class Linking(Supervised):
    model: Linker

    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        super().__init__(graph, rows, config, process_group)
        self.every_edge = self.view.topology
        self.split = split_edges(graph, config)
        self.view = self.view.on(self.split.train)
        self.folds = Folds(self.view, config)
        self.steps_per_epoch = self.folds.steps_per_epoch
        self.model = self.build(self.embedder, ModelMetadata.of(graph)).to(process_group.device)
        self.reader = PairReader(self.embedder)

    @staticmethod
    def resolve(graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        if config.split_time and "times" not in graph.arrays:
            raise InputError(f"--split-time: {graph.root} has no times. Import it with --time COL.")
        defaults = embedder_for(config.model).defaults(config, graph.manifest.nodes)
        return config.with_defaults({"batch_size": 256} | defaults)

    @staticmethod
    def view_of(graph: StoredGraph, rows: FeatureStore, column_stats: Sequence[ColumnType]) -> View:
        """Pairs are scored without direction, and their neighbours sampled without weights."""
        view = View(graph, rows, column_stats, shown=None)
        plain = graph.topology
        return view if graph.sampled is plain else view.on(replace(plain, lists=plain.neighbors))

    @staticmethod
    def build(embedder: Embedder, metadata: ModelMetadata) -> Linker:
        return Linker(embedder)

    @staticmethod
    def tables(trained: Trained, query: Query) -> Iterator[pa.Table]:
        return suggest.tables(trained, query)

    def step(self, number: int) -> Step:
        """Negatives avoid the training edges only: avoiding the others would tell of them."""
        fold = self.folds.step(number)
        topology = self.view.topology
        seed = self.config.seed
        ends = oriented(topology, fold.targets, key(seed, "ends", number))
        slots = self.process_group.shard(np.argsort(ends[0], kind="stable"))
        ends = ends[:, slots]
        streams = [key(seed, "negatives", number, end) for end in (0, 1)]
        others = np.stack(
            [sample_negative_nodes(topology, ends[end], streams[end], slots) for end in (0, 1)]
        )
        found = others != NONE
        nodes = np.concatenate([ends, np.where(found, others, ends)])
        apart = found.all(0) & (nodes[2] != nodes[3]) & ~are_linked(topology, nodes[2], nodes[3])
        weights = np.stack([np.full(len(slots), 3), *found, apart]) / (6 * len(fold.targets))

        inputs, edges = self.embedder.sample(
            fold.view, nodes.ravel(), 4 * len(fold.targets), number
        )
        pair_features = self.reader.pair_features(
            fold.view, np.stack([nodes[FIRST].ravel(), nodes[SECOND].ravel()])
        )
        return Step(
            self.process_group.to_device([inputs, pair_features, weights.astype(np.float32)]),
            len(slots),
            edges,
        )

    def validate(self, model: nn.Module) -> dict[str, float]:
        """Also sets the model's trust in the embeddings to what costs least."""
        assert isinstance(model, Linker)
        edges, others = self._pairs("validation", MONITORED)
        base, correction = self._log_odds(model, np.concatenate([edges, others], 1), quick=True)
        signs = torch.cat([-torch.ones(edges.shape[1]), torch.ones(others.shape[1])])
        blend_weights = BLEND_WEIGHTS if model.overlaps else (1.0,)
        own = [
            F.softplus(signs * (base + blend_weight * correction)).sum().item()
            for blend_weight in blend_weights
        ]
        *costs, count = np.sum(self.process_group.all_gather([*own, len(signs)]), axis=0)
        if not count:
            return {}
        model.blend_weight.fill_(blend_weights[np.argmin(costs)])
        return {"cost": float(min(costs) / count), "trust": float(model.blend_weight)}

    def conclude(self) -> tuple[dict[str, Any], TrainedModel]:
        model = self.model.eval()

        def by_model(pairs: np.ndarray) -> np.ndarray:
            base, correction = self._log_odds(model, pairs, quick=False)
            return (base + float(model.blend_weight) * correction).numpy()

        def by_counting(pairs: np.ndarray) -> np.ndarray:
            return common_neighbors(self.view.topology, *pairs)[:, 0]

        judged = {stage: self._judge(stage, by_model) for stage in STAGES}
        scores: dict[str, Any] = {stage: judged[stage][0] for stage in STAGES}
        baseline = {stage: self._judge(stage, by_counting)[0] for stage in STAGES}
        column = scores | {"baseline": {"model": "common-neighbors", **baseline}}
        _, edges, others = judged["validation"]
        platt = Platt.fit(
            np.concatenate([edges, others]), np.arange(len(edges) + len(others)) < len(edges)
        )
        _, edges, others = judged["test"]
        probabilities = platt(np.concatenate([edges, others]))
        column["reliability"] = reliability_bins(
            probabilities, np.arange(len(probabilities)) < len(edges)
        ).tolist()
        trained_model = TrainedModel(
            ModelMetadata.of(self.graph),
            self.view.column_stats,
            weights_of(model),
            link_calibration=platt,
        )
        return scores | {"columns": {"edges": column}}, trained_model

    def _log_odds(self, model: Linker, pairs: np.ndarray, quick: bool) -> torch.Tensor:
        embed = partial(self.embedder.embed, model.encoder, self.view, quick=quick)
        return self.reader.log_odds(model, self.view, pairs, embed)

    def _pairs(self, stage: str, most: int) -> tuple[np.ndarray, np.ndarray]:
        """This worker's share of a stage's edges, and as many pairs that are edges in no stage."""
        edges = getattr(self.split, stage)[:most]
        topology = self.every_edge
        seed = self.config.seed
        slots = self.process_group.shard(np.arange(len(edges)))
        ends = oriented(topology, edges[slots], key(seed, stage, "ends"))
        return ends, non_edges(topology, key(seed, stage, "non-edges"), slots)

    def _judge(
        self, stage: str, score: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
        """A stage's scores, and what `score` gave its edges and its non-edges."""
        edges, others = self._pairs(stage, SCORED)
        ranked, _ = self._pairs(stage, RANKED)
        slots = self.process_group.shard(np.arange(min(RANKED, len(getattr(self.split, stage)))))
        counters = (slots[:, None] * NEGATIVES + np.arange(NEGATIVES)).ravel()
        sources = ranked[0].repeat(NEGATIVES)
        negatives = sample_negative_nodes(
            self.every_edge, sources, key(self.config.seed, stage, "rivals"), counters
        )
        groups = [
            edges,
            others,
            ranked,
            np.stack([sources, np.where(negatives == NONE, sources, negatives)]),
        ]

        sizes = np.cumsum([group.shape[1] for group in groups[:-1]])
        *own, of_ranked, of_rivals = np.split(score(np.concatenate(groups, 1)), sizes)
        places = ranks(
            of_ranked, np.where(negatives == NONE, -np.inf, of_rivals).reshape(-1, NEGATIVES)
        )
        places = places[
            (negatives != NONE).reshape(-1, NEGATIVES).any(1)
        ]  # some nodes know everyone
        of_edges, of_others, places = map(
            np.concatenate, zip(*self.process_group.all_gather([*own, places]))
        )
        return pair_scores(of_edges, of_others) | rank_scores(places), of_edges, of_others
