"""SAT's settings and their defaults, for every task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from graphfill.errors import InputError
from graphfill.features.types import ColumnType, column_type
from graphfill.models.completion.base import is_wide, wide_and_sparse
from graphfill.models.predictor import Predictor, Setup
from graphfill.models.sat.encoder import SatEncoder
from graphfill.models.sat.memory import FEW_COLUMNS, SMALL_GRAPH, MemoryEstimate
from graphfill.models.sat.model import SAT
from graphfill.models.sat.predictor import SatPredictor
from graphfill.models.sat.sampler import SatSampler
from graphfill.models.supervised.config import EncoderConfig
from graphfill.models.supervised.link_heads import DotHead, LinkHead
from graphfill.store.stored import StoredGraph

LARGE_GRAPH = 300_000  # past here, walks miss the processor's caches, and would be most of a step
BATCH_ENTRIES = 1 << 23  # the most values in a batch's cells, once they are made dense
EMBEDDING_BYTES = 4 << 30  # for an embedding per node, its gradient and Adam's two moments


@dataclass(frozen=True, kw_only=True)
class SatConfig(EncoderConfig):
    tasks: ClassVar[Sequence[str]] = ("complete", "classify", "link")
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "encoder": "gcn",
            "hidden": 200,
            "learning_rate": 0.001,
            "self_weight": 1.0,
            "cross_weight": 10.0,
            "adversary_weight": 1.0,
            "supervised_weight": 10.0,
            "batch_size": 256,
            "epochs": 1000,
        }
    }

    encoder: str = "walk"  # the structure encoder: random walks, or a GNN on node embeddings
    walks: int = 0  # for the walk encoder; `defaults` chooses it
    context: int = 0  # likewise
    fanout: str | None = None  # for a GNN encoder; likewise
    hidden: int = 128
    dropout: float = 0.5
    learning_rate: float = 0.003
    patience: int = 5
    self_weight: float = 0.03
    cross_weight: float = 1.0
    adversary_weight: float = 0.001

    @property
    def uses_walks(self) -> bool:
        return self.encoder == "walk"

    def predictor(self, setup: Setup) -> Predictor[Any, Any]:
        if self.task == "complete":
            return SatPredictor(setup, self, self.loader(setup))
        return super().predictor(setup)

    def build_encoder(self, setup: Setup) -> SatEncoder:
        if not setup.column_stats:
            raise InputError("--model sat needs attributes, and the graph has none. Use api-gnn.")
        return SatEncoder(SAT(replace(setup, targets=range(len(setup.column_stats))), self))

    def build_sampler(self, setup: Setup) -> SatSampler:
        return SatSampler(self, setup.process_group)

    def paper_link_head(self, width: int) -> LinkHead:
        return DotHead(width)

    def wide_columns(self, column_stats: Sequence[ColumnType]) -> list[int]:
        return wide_and_sparse(column_stats) if self.uses_walks else []

    def uses_row_features(self, column_stats: Sequence[ColumnType]) -> bool:
        """Whether there is a `RowPath`. A lone number gets one to predict the size of its error."""
        return self.uses_walks and (len(column_stats) > 1 or column_stats[0].scalar)

    def defaults(self, graph: StoredGraph, batch_size: int) -> dict[str, Any]:
        defaults = super().defaults(graph, batch_size)
        defaults |= self._walk_defaults(graph) if self.uses_walks else self._gnn_defaults(graph)
        if self.task == "complete" and not self.batch_size:
            context = self.context or defaults["context"] or 0
            defaults["batch_size"] = self._fitting_batch_size(graph, batch_size, context)
        return defaults

    def _walk_defaults(self, graph: StoredGraph) -> dict[str, Any]:
        nodes, columns = graph.manifest.nodes, graph.manifest.columns
        if self.paper:
            raise InputError("--preset paper takes --encoder gcn, sage or gat, not walk.")
        if self.fanout:
            raise InputError("With SAT, --fanout applies only to --encoder gcn, sage or gat.")
        if self.task != "complete":
            # No rare values are to be recalled, so a short context is enough.
            return {"walks": 256, "context": 48, "cross_weight": 0.1}
        # Each column attends to the whole context, so with many columns it is kept short; but not
        # if all are sets, whose rare values only a long context recalls.
        want_long = all(column_type(column.kind).wants_long_context for column in columns)
        if len(columns) > FEW_COLUMNS and not want_long:
            walks, context = (512, 64) if nodes <= SMALL_GRAPH else (128, 32)
        elif nodes > LARGE_GRAPH:
            walks, context = 256, 64
        else:
            walks, context = (2048, 256) if nodes <= SMALL_GRAPH else (1024, 128)
        return {"walks": walks, "context": context}

    def _gnn_defaults(self, graph: StoredGraph) -> dict[str, Any]:
        nodes = graph.manifest.nodes
        if self.walks or self.context:
            raise InputError("--walks and --context apply only to --encoder walk.")
        if (size := 16 * nodes * self.hidden) > EMBEDDING_BYTES:
            raise InputError(
                f"A learned row for each of {nodes:,} nodes needs {size / 2**30:.1f} GiB on every "
                f"worker, and the limit is {EMBEDDING_BYTES >> 30}. Use --encoder walk."
            )
        return {"fanout": "10,10", "patience": 40, "walks": None, "context": None}

    def _fitting_batch_size(self, graph: StoredGraph, suggested: int, context: int) -> int:
        """A batch has several dense rows for each seed, so it is smaller where those are long."""
        manifest, columns = graph.manifest, graph.manifest.columns
        dense = (column for column in columns if not (self.uses_walks and is_wide(column)))
        width = sum(min(column.width, column_type(column.kind).most_values) for column in dense)
        most = 2 ** int(np.clip(np.log2(BATCH_ENTRIES / (width + len(columns) ** 2)), 6, 10))
        row_bytes = sum(
            min(manifest.size(f"column{i}.") / manifest.nodes, 8 * column_type(c.kind).most_values)
            for i, c in enumerate(columns)
        )
        memory = MemoryEstimate(context, self.hidden, len(columns), row_bytes, manifest.nodes)
        return memory.fitting_batch_size(min(most, suggested), training=True)
