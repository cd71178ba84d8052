"""Which nodes a prediction is asked for, and the table of their embeddings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphfill.store.stored import StoredGraph


@dataclass(frozen=True)
class Query:
    """`PredictOptions`, with nodes in place of ids."""

    top: int
    min_score: float
    embeddings: bool
    nodes: np.ndarray | None
    pairs: np.ndarray | None  # [2, pairs]
    filled: bool = False
    textual: bool = False  # whether it goes to a CSV file

    def asked(self, graph: StoredGraph) -> np.ndarray:
        """Those of `--ids` in its order, or else all in the order of import."""
        return graph.topology.by_stable_id if self.nodes is None else self.nodes


def ids_of(graph: StoredGraph, nodes: np.ndarray) -> pa.Array:
    return graph.ids.take(graph.topology.stable_ids[nodes]).cast(pa.string())


def embedding_table(graph: StoredGraph, nodes: np.ndarray, embeddings: Tensor) -> pa.Table:
    flat = embeddings.cpu().contiguous().numpy().ravel()
    vectors = pa.FixedSizeListArray.from_arrays(flat, embeddings.shape[1])
    return pa.table({"id": ids_of(graph, nodes), "embedding": vectors})
