"""What classification and link prediction share: an encoder, a head on it, and the embeddings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import FeatureStore
from graphfill.features.types import ColumnType
from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Group, Objective, Task
from graphfill.tasks.embedding import Embedder, embedder_for
from graphfill.tasks.requests import Query, chunks, embedding_table
from graphfill.tasks.splits import input_columns
from graphfill.tasks.trained import ModelMetadata, TrainedModel

PIECE_ROWS = 1 << 12


class Network(nn.Module):
    """An encoder and a head. A batch is the encoder's input, then the rest of `loss`'s."""

    def __init__(self, encoder: nn.Module, weight: float | None) -> None:
        super().__init__()
        assert weight is not None
        self.encoder, self.weight = encoder, weight

    def forward(self, batch: list[Any]) -> dict[str, Tensor]:
        embeddings, terms = self.encoder(batch[0])
        return {"supervised": self.loss(embeddings, *batch[1:]) * self.weight, **terms}

    def loss(self, embeddings: Tensor, *rest: Any) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Trained:
    """A network ready to predict, and the view in which everything is known."""

    network: Any
    embedder: Embedder
    view: View
    trained_model: TrainedModel

    def embed(self, nodes: np.ndarray) -> Tensor:
        return self.embedder.embed(self.network.encoder, self.view, nodes)

    def share(self, query: Query) -> np.ndarray:
        """This worker's run of the nodes that are asked for."""
        return self.embedder.process_group.shard(query.asked(self.view.graph), PIECE_ROWS)

    def pieces(self, query: Query) -> Iterator[tuple[np.ndarray, Tensor]]:
        """One or more runs of this worker's nodes, with their embeddings."""
        nodes = self.share(query)
        embeddings = map(self.embedder.process_group.to_device, self.embed(nodes).split(PIECE_ROWS))
        return zip(chunks(nodes, PIECE_ROWS) or [nodes], embeddings)


class Supervised(Task, Objective):
    """Attributes are inputs here, so all of them are visible. Labels or edges are held out."""

    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        self.graph, self.config, self.process_group, self.objective = (
            graph,
            config,
            process_group,
            self,
        )
        column_stats = fit_statistics(
            graph, rows, graph.topology.by_stable_id, input_columns(graph, config)
        )
        self.view = self.view_of(graph, rows, column_stats)
        self.embedder = embedder_for(config.model)(
            config, column_stats, graph.manifest.nodes, process_group
        )
        self.average = 0.0 if config.preset == "paper" else 0.9

    @staticmethod
    def view_of(graph: StoredGraph, rows: FeatureStore, column_stats: Sequence[ColumnType]) -> View:
        return View(graph, rows, column_stats, shown=None)

    @staticmethod
    @abstractmethod
    def build(embedder: Embedder, metadata: ModelMetadata) -> Network: ...

    @staticmethod
    @abstractmethod
    def tables(trained: Trained, query: Query) -> Iterator[pa.Table]: ...

    def groups(self) -> list[Group]:
        assert self.config.learning_rate is not None
        decay = 0.0 if self.config.preset == "paper" else 0.1
        return [Group([*self.model.parameters()], self.config.learning_rate, decay)]

    @classmethod
    def load(
        cls,
        graph: StoredGraph,
        rows: FeatureStore,
        config: TrainConfig,
        trained_model: TrainedModel,
        process_group: ProcessGroup,
    ) -> Trained:
        column_stats = trained_model.column_stats
        config = replace(config, sampler="native")  # only training uses another
        embedder = embedder_for(config.model)(
            config, column_stats, trained_model.metadata.nodes, process_group
        )
        network = cls.build(embedder, trained_model.metadata)
        trained_model.load_into(network)
        return Trained(
            network.to(process_group.device),
            embedder,
            cls.view_of(graph, rows, column_stats),
            trained_model,
        )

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
        trained = cls.load(graph, rows, config, trained_model, process_group)
        if query.embeddings:
            return (embedding_table(graph, *piece) for piece in trained.pieces(query))
        return cls.tables(trained, query)


def smoothness(embeddings: Tensor) -> float:
    """API-GNN's SMV: half the mean distance between two nodes' unit vectors. 0 is all alike."""
    return float(torch.pdist(F.normalize(embeddings.cpu().float(), dim=1)).mean() / 2)
