"""A drop-in for PyG's `NeighborLoader`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from graphfill.api.graph import Graph
from graphfill.errors import InputError
from graphfill.features.store import LocalFeatureStore
from graphfill.features.types import column_type
from graphfill.ops.gather import gather_dense, gather_sparse
from graphfill.ops.relabel import relabel
from graphfill.runtime.buffers import reused
from graphfill.runtime.pool import cores
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.pyg_import import import_pyg
from graphfill.runtime.random import Key, draw_each, key
from graphfill.runtime.sparse import Sparse, offsets
from graphfill.sampler.neighbors import sample_edges
from graphfill.schema import Column
from graphfill.store.columns import Cells

if TYPE_CHECKING:
    from torch_geometric.data import Data

MASKS = ("train_mask", "val_mask", "test_mask")


class NeighborLoader:
    """Yields a PyG `Data` for each batch of seeds, laid out as by PyG's own loader.

    It has `x` (the stored columns side by side, zero where blank), `y` (-1 where unlabelled),
    `edge_index`, `n_id`, `e_id`, `input_id`, `batch_size`, `num_sampled_nodes`,
    `num_sampled_edges`, a weighted graph's `edge_weight`, and an official split's masks. Nodes are
    numbered in the order of import, and edges by target and then by source.
    Every pass samples anew.
    """

    def __init__(
        self,
        graph: Graph,
        fanout: Sequence[int] | None = None,
        batch_size: int = 1,
        *,
        num_neighbors: Sequence[int] | None = None,
        input_nodes: Any = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
        num_workers: int | None = None,
    ) -> None:
        """`num_neighbors` is PyG's name for `fanout`. `input_nodes` is a mask or a list of nodes.
        `num_workers` counts threads: by default one for each core, up to four."""
        if not isinstance(graph, Graph):
            raise InputError("NeighborLoader takes a Graph. Make one with Graph.from_pyg(data).")
        counts = np.asarray(fanout or num_neighbors or ())
        self.fanouts = counts.tolist() if counts.ndim == 1 and counts.dtype.kind in "iu" else []
        self.batch_size = batch_size
        if not self.fanouts or min(self.fanouts) < -1 or batch_size < 1:
            raise InputError(
                "NeighborLoader needs a fanout such as [15, 10], and a positive batch_size."
            )
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = seed
        self.threads = min(cores(), 4) if num_workers is None else num_workers
        stored = self._graph = graph.stored
        stored.caches.map_all()
        self._store = LocalFeatureStore(stored)
        self._label = stored.label()
        self._stages = stored.optional("node_stages")
        # Whole-number labels are themselves. Others are numbered by their index in `classes`.
        self.classes = list(self._label.vocabulary) if self._label else []
        whole = all(name.isdecimal() and len(name) < 10 for name in self.classes)
        self._numbers = np.array(self.classes if whole else range(len(self.classes)), np.int64)
        self._labels: Any = self._label and self._numbered(self._label.cells, self._label.column)
        self._passes, count = 0, stored.manifest.nodes

        given = np.arange(count) if input_nodes is None else input_nodes
        nodes = np.asarray(given.cpu() if isinstance(given, torch.Tensor) else given)
        self._input_ids = np.arange(len(nodes))
        if nodes.dtype == bool and len(nodes) == count:
            nodes = self._input_ids = np.flatnonzero(nodes)
        if nodes.dtype.kind not in "iu" or ((nodes < 0) | (nodes >= count)).any():
            raise InputError(f"input_nodes is a mask of {count} nodes, or their numbers from 0.")
        relation = self._store.topology
        self._seeds = relation.by_stable_id[nodes]
        # Stored edge ids change with the partitioning. `e_id` has the lists in the order of import.
        self._first_e_id = offsets(relation.degrees(relation.by_stable_id))

    def __len__(self) -> int:
        return (math.floor if self.drop_last else math.ceil)(len(self._seeds) / self.batch_size)

    def __iter__(self) -> Iterator[Data]:
        import_pyg()
        pass_key = key(self.seed, "loader", self._passes)
        order = np.arange(len(self._seeds))
        self._passes += 1
        if self.shuffle:
            order = np.argsort(draw_each(pass_key, order))

        def batch(number: int) -> Data:
            return self._batch(
                order[number * self.batch_size :][: self.batch_size], key(pass_key, number)
            )

        return prefetch(batch, range(len(self)), self.threads)

    def _batch(self, inputs: np.ndarray, batch_key: Key) -> Data:
        from torch_geometric.data import Data

        relation, nodes = self._store.topology, self._seeds[inputs]
        bounds, edges, hops_edge_ids = [0, len(nodes)], [], []
        for hop, fanout in enumerate(self.fanouts):  # as in PyG, a node is expanded only once
            frontier = nodes[bounds[-2] :]
            indptr, neighbors, edge_ids = sample_edges(
                relation, frontier, fanout, key(batch_key, hop)
            )
            nodes, sources = relabel(nodes, neighbors, relation.nodes)
            hops_edge_ids.append(edge_ids)
            edges.append(np.stack([sources, np.repeat(np.arange(*bounds[-2:]), np.diff(indptr))]))
            bounds.append(len(nodes))

        stable_ids = relation.stable_ids[nodes].astype(np.int64)
        edge_index, edge_ids = np.concatenate(edges, 1), np.concatenate(hops_edge_ids)
        expanded = slice(bounds[-2])
        shifts = self._first_e_id[stable_ids[expanded]] - relation.indptr[nodes[expanded]]
        arrays = {
            "edge_index": edge_index,
            "e_id": edge_ids + shifts[edge_index[1]],
            "n_id": stable_ids,
            "input_id": self._input_ids[inputs],
        }
        if relation.weights is not None:
            arrays["edge_weight"] = relation.weights_of(edge_ids)
        if self._graph.manifest.columns:
            arrays["x"] = self._features(nodes)
        if self._label:
            arrays["y"] = (
                self._labels[nodes]
                if isinstance(self._labels, np.ndarray)
                else _dense(self._labels[nodes], self._label.column)
            )
        if self._stages is not None:
            arrays |= {name: self._stages[stable_ids] == stage for stage, name in enumerate(MASKS)}
        return Data(
            **{name: torch.from_numpy(array) for name, array in arrays.items()},
            num_nodes=len(nodes),
            batch_size=len(inputs),
            num_sampled_nodes=np.diff(bounds).tolist(),
            num_sampled_edges=[hop.shape[1] for hop in edges],
        )

    def _features(self, nodes: np.ndarray) -> np.ndarray:
        columns, rows = self._store.mapped(len(nodes)), nodes
        if columns is None:
            columns = self._store.read(None, nodes)
            rows = np.arange(len(nodes), dtype=np.int32)
        firsts = np.cumsum([0, *(column.width for column in self._graph.manifest.columns)]).tolist()
        out = reused((len(nodes), firsts[-1]))
        for cells, span in zip(columns, pairwise(firsts)):
            if isinstance(matrix := cells.matrix, Sparse):
                gather_sparse(matrix.indptr, matrix.indices, matrix.values, rows, span, out)
            else:
                gather_dense(matrix, rows, span[0], out)
        return out

    def _numbered(self, cells: Cells, column: Column) -> Any:
        """A class for each node, or else the cells as they are."""
        if not column_type(column.kind).holds_classes() or not isinstance(cells.matrix, Sparse):
            return cells
        labels = np.full(len(cells), -1)
        labels[cells.known] = self._numbers[cells.matrix.indices]
        return labels


def _dense(cells: Cells, column: Column) -> np.ndarray:
    """A 1 for each of a node's labels; or else real labels, with NaN where they are blank."""
    if isinstance(cells.matrix, Sparse):
        return cells.matrix.dense(column.width)
    values = np.where(cells.known[:, None], cells.matrix, np.nan).astype(np.float32)
    return values[:, 0] if column_type(column.kind).scalar else values
