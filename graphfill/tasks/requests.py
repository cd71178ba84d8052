"""Which nodes a prediction is asked for, and the table of their embeddings."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphfill.config import PredictOptions
from graphfill.store.sources.tables import read_node_ids
from graphfill.store.stored import StoredGraph


def requested_nodes(graph: StoredGraph, options: PredictOptions) -> np.ndarray:
    """Those of `--ids` in its order, or else all in the order of import."""
    in_order = graph.topology.by_stable_id
    return (
        in_order if options.ids is None else in_order[read_node_ids(options.ids, 1, graph.ids)[0]]
    )


def ids_of(graph: StoredGraph, nodes: np.ndarray) -> pa.Array:
    return graph.ids.take(graph.topology.stable_ids[nodes]).cast(pa.string())


def chunks(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def embedding_table(graph: StoredGraph, nodes: np.ndarray, embeddings: Tensor) -> pa.Table:
    flat = embeddings.cpu().contiguous().numpy().ravel()
    vectors = pa.FixedSizeListArray.from_arrays(flat, embeddings.shape[1])
    return pa.table({"id": ids_of(graph, nodes), "embedding": vectors})
