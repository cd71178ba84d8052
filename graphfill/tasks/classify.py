"""Node classification. No attribute is hidden: only labels are held out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import FeatureStore
from graphfill.features.types import column_type
from graphfill.features.view import View
from graphfill.models.predictor import Predictor
from graphfill.models.supervised.classifier import ClassificationProblem, ClassPrediction
from graphfill.ops.platt import reliability_bins
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.seeds import Split, default_batch_size
from graphfill.store.columns import Attribute
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Task, build_predictor
from graphfill.tasks.requests import Query, ids_of
from graphfill.tasks.splits import STAGES, input_columns, scored_nodes, split_nodes
from graphfill.tasks.trained import ModelMetadata, TrainedModel, weights_of

Classifier = Predictor[ClassificationProblem, ClassPrediction]
SMV_NODES = 1024  # on which `smoothness` is measured


class Classification(Task):
    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        self.process_group = process_group
        everyone, inputs = graph.topology.by_stable_id, input_columns(graph, config)
        self.view = self.full_view(graph, rows, fit_statistics(graph, rows, everyone, inputs))
        self.label, self.split = _label_and_split(graph, config)
        assert isinstance(self.label.cells.matrix, Sparse)
        self.labels: Sparse = self.label.cells.matrix
        # The model has only the training nodes' classes, so that held-out ones shape no weight.
        seen, counts = np.unique(self.labels[self.split.train].indices, return_counts=True)
        if not len(seen):
            raise InputError("No training node has a label. Change the split.")
        self.frequencies = torch.from_numpy(counts / len(self.split.train))
        self.class_of_label = np.full(self.label.column.width, -1, np.int32)
        self.class_of_label[seen] = np.arange(len(seen))
        self.metadata = ModelMetadata.of(
            graph,
            classes=[self.label.vocabulary[index] for index in seen],
            multilabel=column_type(self.label.column.kind).multivalued,
        )
        self.problem = ClassificationProblem(self.view, self.split, self._one_hot)
        self.predictor: Classifier = build_predictor(
            config, self.view.column_stats, self.metadata, process_group
        )
        self.objective = self.predictor.fit(self.problem)

    @staticmethod
    def batch_size(graph: StoredGraph, config: TrainConfig) -> int:
        return default_batch_size(len(_label_and_split(graph, config)[1].train))

    def evaluate(self) -> tuple[dict[str, Any], TrainedModel]:
        self.predictor.finish(self.problem)
        held_out = [self.process_group.shard(scored_nodes(self.split, stage)) for stage in STAGES]
        in_order = self.view.topology.by_stable_id
        stride = math.ceil(len(in_order) / SMV_NODES)
        groups = [*held_out, in_order[::stride]]
        # In one call, so that neighbours that the groups have in common are computed once.
        probabilities, embeddings = self._predict(np.concatenate(groups), len(groups[-1]))
        *by_stage, _ = probabilities.split([len(group) for group in groups])

        scores, baseline = {}, {}
        for stage, nodes, predicted in zip(STAGES, held_out, by_stage):
            scores[stage] = self._score(nodes, predicted)
            baseline[stage] = self._score(nodes, self.frequencies.expand(len(nodes), -1))
        bins = reliability_bins(by_stage[-1].numpy(), self._one_hot(held_out[-1]).numpy())
        column = scores | {
            "baseline": {"model": "popular", **baseline},
            "reliability": np.sum(self.process_group.all_gather(bins), axis=0).tolist(),
        }
        metrics = scores | {
            "columns": {self.label.column.name: column},
            "smv": smoothness(embeddings),
        }
        weights = weights_of(self.predictor.state)
        return metrics, TrainedModel(self.metadata, self.view.column_stats, weights)

    def _predict(self, nodes: np.ndarray, embedded: int) -> tuple[Tensor, Tensor]:
        """The nodes' probabilities, and the embeddings of the last `embedded` of them."""
        pieces = [prediction for _, prediction in self.predictor.predict(self.view, nodes)]
        # A chunk is longer than SMV_NODES, so those nodes span at most the last two chunks.
        embeddings = torch.cat([piece.embeddings for piece in pieces[-2:]])[-embedded:]
        return torch.cat([piece.probabilities for piece in pieces]), embeddings

    def _one_hot(self, nodes: np.ndarray) -> Tensor:
        known = self.labels.renumber(nodes, self.class_of_label, np.ones(len(nodes), bool))
        return torch.from_numpy(known.dense(len(self.frequencies)))

    def _score(self, nodes: np.ndarray, probabilities: Tensor) -> dict[str, float]:
        """Accuracy is the fraction of nodes whose labels are all right. F1 is the micro average."""
        multilabel = self.metadata.multilabel
        chosen, actual = _chosen(probabilities, multilabel), self.labels[nodes].sizes
        hits, predicted = (chosen * self._one_hot(nodes)).sum(1).numpy(), chosen.sum(1).numpy()
        exact = (hits == actual) & (hits == predicted)
        local = [len(nodes), exact.sum(), hits.sum(), predicted.sum() + actual.sum()]
        count, right, all_hits, sizes = np.sum(
            self.process_group.all_gather(local), axis=0
        ).tolist()
        f1 = {"f1": 2 * all_hits / max(sizes, 1)} if multilabel else {}
        return {"accuracy": right / count, **f1} if count else {}

    @staticmethod
    def tables(
        predictor: Classifier, view: View, trained_model: TrainedModel, query: Query
    ) -> Iterator[pa.Table]:
        metadata = trained_model.metadata
        classes = pa.array(metadata.classes)
        local = predictor.process_group.shard(query.asked(view.graph), predictor.chunk_size)
        for nodes, prediction in predictor.predict(view, local):
            likeliest = prediction.probabilities.argmax(1, keepdim=True)
            written = _chosen(prediction.probabilities, metadata.multilabel).scatter(
                1, likeliest, True
            )
            scores, order = prediction.probabilities.sort(dim=1, descending=True, stable=True)
            kept = written.gather(1, order) & (scores >= query.min_score)
            ids = ids_of(view.graph, nodes[kept.nonzero()[:, 0].numpy()])
            labels = classes.take(order[kept].numpy())
            yield pa.table({"id": ids, "label": labels, "score": scores[kept].numpy()})


def smoothness(embeddings: Tensor) -> float:
    """API-GNN's SMV: half the mean distance between two nodes' unit vectors. 0 is all alike."""
    return float(torch.pdist(F.normalize(embeddings.cpu().float(), dim=1)).mean() / 2)


def _chosen(probabilities: Tensor, multilabel: bool) -> Tensor:
    """A mask of the likeliest class, or with several labels, of all that are likelier than not."""
    if multilabel:
        return probabilities > 0.5
    return F.one_hot(probabilities.argmax(1), probabilities.shape[1]).bool()


def _label_and_split(graph: StoredGraph, config: TrainConfig) -> tuple[Attribute, Split]:
    label = graph.label()
    if label is None:
        raise InputError(f"{graph.root} has no labels to learn. Import it with --label COL.")
    if not column_type(label.column.kind).discrete:
        raise InputError(f"The label is a {label.column.kind}. Import it as a category or a set.")
    return label, split_nodes(graph, config, label.cells.known, official=True)
