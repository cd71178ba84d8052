"""Node classification, with one label or several a node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.store import FeatureStore
from graphfill.features.types import column_type
from graphfill.models.layers import Dropout
from graphfill.ops.platt import reliability_bins
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.seeds import Schedule, Split, default_batch_size
from graphfill.store.columns import Attribute
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Step
from graphfill.tasks.embedding import Embedder, embedder_for
from graphfill.tasks.requests import Query, ids_of
from graphfill.tasks.splits import MONITORED, SCORED, STAGES, split_nodes
from graphfill.tasks.supervised import Network, Supervised, Trained, smoothness
from graphfill.tasks.trained import ModelMetadata, TrainedModel, weights_of

INVERSE_TEMPERATURES = 2 ** np.linspace(
    -4, 1, 26
)  # inverse temperatures that validation chooses among
SMV_NODES = 1024


class Classifier(Network):
    inverse_temperature: Tensor

    def __init__(self, embedder: Embedder, classes: int, several: bool) -> None:
        encoder, width = embedder.build(classes)
        super().__init__(encoder, embedder.config.supervised_weight)
        self.several, dropout = several, Dropout(embedder.config.dropout or 0)
        self.head = (
            nn.Identity() if width is None else nn.Sequential(dropout, nn.Linear(width, classes))
        )
        self.register_buffer("inverse_temperature", torch.ones(()))

    def loss(self, embeddings: Tensor, *rest: Any) -> Tensor:
        truth, seed_weight = rest
        return self.cross_entropy(self.head(embeddings), truth) * seed_weight

    def cross_entropy(self, logits: Tensor, truth: Tensor) -> Tensor:
        """The cross-entropy summed over nodes. `truth` is [nodes, classes] of 0 and 1."""
        if self.several:
            return (
                F.binary_cross_entropy_with_logits(logits, truth, reduction="sum")
                / truth.shape[1] ** 0.5
            )
        return -(logits.log_softmax(1) * truth).sum()

    def probabilities(self, embeddings: Tensor) -> Tensor:
        logits = self.head(embeddings) * self.inverse_temperature
        return (logits.sigmoid() if self.several else logits.softmax(1)).cpu()

    def chosen(self, probabilities: Tensor) -> Tensor:
        """The likeliest class, or with several labels a node, all that are likelier than not."""
        return (
            probabilities > 0.5
            if self.several
            else F.one_hot(probabilities.argmax(1), probabilities.shape[1]).bool()
        )


class Classification(Supervised):
    model: Classifier

    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        super().__init__(graph, rows, config, process_group)
        self.label, self.split = _divide(graph, config)
        assert isinstance(self.label.cells.matrix, Sparse)
        self.labels: Sparse = self.label.cells.matrix
        # Only the training nodes' classes exist for the model, so held-out ones shape no weight.
        seen, counts = np.unique(self.labels[self.split.train].indices, return_counts=True)
        if not len(seen):
            raise InputError("No training node has a label. Change the split.")
        self.frequencies = torch.from_numpy(counts / len(self.split.train))
        self.mapping = np.full(self.label.column.width, -1, np.int32)
        self.mapping[seen] = np.arange(len(seen))
        classes = [self.label.vocabulary[index] for index in seen]
        multilabel = column_type(self.label.column.kind).multivalued
        self.metadata = ModelMetadata.of(graph, classes=classes, multilabel=multilabel)
        self.model = self.build(self.embedder, self.metadata).to(process_group.device)
        self.schedule = Schedule(self.split.train, graph.topology.stable_ids, config)
        self.steps_per_epoch = self.schedule.steps_per_epoch

    @staticmethod
    def resolve(graph: StoredGraph, config: TrainConfig) -> TrainConfig:
        batch_size = default_batch_size(len(_divide(graph, config)[1].train))
        defaults = embedder_for(config.model).defaults(config, graph.manifest.nodes)
        return config.with_defaults({"batch_size": batch_size} | defaults)

    @staticmethod
    def build(embedder: Embedder, metadata: ModelMetadata) -> Classifier:
        return Classifier(embedder, len(metadata.classes), metadata.multilabel)

    def step(self, number: int) -> Step:
        seeds = self.schedule.seeds(number)
        own = self.process_group.shard(seeds)
        inputs, edges = self.embedder.sample(self.view, own, len(seeds), number)
        return Step(
            self.process_group.to_device([inputs, self._truth(own), 1 / len(seeds)]),
            len(own),
            edges,
        )

    def validate(self, model: nn.Module) -> dict[str, float]:
        assert isinstance(model, Classifier)
        return self._calibrate(model, quick=True)

    @torch.no_grad()
    def _calibrate(self, model: Classifier, quick: bool) -> dict[str, float]:
        """Set the temperature. The cost is taken at the best one, so that growing overconfident
        is no reason to stop."""
        if not len(monitored := np.sort(self.split.validation[:MONITORED])):
            return {}
        nodes = self.process_group.shard(monitored)
        logits = model.head(
            self.process_group.to_device(
                self.embedder.embed(model.encoder, self.view, nodes, quick)
            )
        )
        truth = self.process_group.to_device(self._truth(nodes))
        own = torch.stack(
            [
                model.cross_entropy(logits * inverse_temperature, truth)
                for inverse_temperature in INVERSE_TEMPERATURES
            ]
        )
        costs = torch.stack(self.process_group.all_gather(own.cpu())).sum(0) / len(monitored)
        model.inverse_temperature.fill_(INVERSE_TEMPERATURES[costs.argmin()])
        return {"cost": float(costs.min())}

    @torch.no_grad()
    def conclude(self) -> tuple[dict[str, Any], TrainedModel]:
        model, process_group = self.model.eval(), self.process_group
        self._calibrate(model, quick=False)
        own = [
            process_group.shard(np.sort(getattr(self.split, stage)[:SCORED])) for stage in STAGES
        ]
        in_order = self.graph.topology.by_stable_id
        probed = in_order[:: -(-len(in_order) // SMV_NODES)]
        groups = [*own, probed]
        embeddings = self.embedder.embed(model.encoder, self.view, np.concatenate(groups))
        *by_stage, of_probed = process_group.to_device(embeddings).split(
            [len(group) for group in groups]
        )

        scores, baseline = {}, {}
        for stage, nodes, found in zip(STAGES, own, by_stage):
            scores[stage] = self._score(nodes, model.probabilities(found))
            baseline[stage] = self._score(nodes, self.frequencies.expand(len(nodes), -1))
        probabilities = model.probabilities(by_stage[-1])
        bins = np.sum(
            process_group.all_gather(
                reliability_bins(probabilities.numpy(), self._truth(own[-1]).numpy())
            ),
            axis=0,
        )
        column = scores | {
            "baseline": {"model": "popular", **baseline},
            "reliability": bins.tolist(),
        }
        metrics = scores | {
            "columns": {self.label.column.name: column},
            "smv": smoothness(of_probed),
        }
        return metrics, TrainedModel(self.metadata, self.view.column_stats, weights_of(model))

    def _truth(self, nodes: np.ndarray) -> Tensor:
        known = self.labels.renumber(nodes, self.mapping, np.ones(len(nodes), bool))
        return torch.from_numpy(known.dense(len(self.frequencies)))

    def _score(self, nodes: np.ndarray, probabilities: Tensor) -> dict[str, float]:
        """Accuracy is the share of nodes whose labels are all right. F1 is the micro average."""
        chosen, sizes = self.model.chosen(probabilities), self.labels[nodes].sizes
        hits = (chosen * self._truth(nodes)).sum(1).numpy()
        said = chosen.sum(1).numpy()
        own = [
            len(nodes),
            np.sum((hits == sizes) & (hits == said)),
            hits.sum(),
            said.sum() + sizes.sum(),
        ]
        count, exact, hit_count, both = np.sum(self.process_group.all_gather(own), axis=0).tolist()
        f1 = {"f1": 2 * hit_count / max(both, 1)} if self.model.several else {}
        return {"accuracy": exact / count, **f1} if count else {}

    @staticmethod
    @torch.no_grad()
    def tables(trained: Trained, query: Query) -> Iterator[pa.Table]:
        graph, network = trained.view.graph, trained.network
        classes = pa.array(trained.trained_model.metadata.classes)
        for piece, embeddings in trained.pieces(query):
            probabilities = network.probabilities(embeddings)
            given = network.chosen(probabilities).scatter(
                1, probabilities.argmax(1, keepdim=True), True
            )
            probabilities, order = probabilities.sort(dim=1, descending=True, stable=True)
            kept = given.gather(1, order) & (probabilities >= query.min_score)
            ids = ids_of(graph, piece[kept.nonzero()[:, 0].numpy()])
            yield pa.table(
                {
                    "id": ids,
                    "label": classes.take(order[kept].numpy()),
                    "score": probabilities[kept].numpy(),
                }
            )


def _divide(graph: StoredGraph, config: TrainConfig) -> tuple[Attribute, Split]:
    label = graph.label()
    if label is None:
        raise InputError(f"{graph.root} has no labels to learn. Import it with --label COL.")
    if not column_type(label.column.kind).discrete:
        raise InputError(f"The label is a {label.column.kind}. Import it as a category or a set.")
    return label, split_nodes(graph, config, label.cells.known, official=True)
