"""The graph as a run sees it."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from graphfill.errors import InputError
from graphfill.features.store import FeatureStore
from graphfill.features.types import ColumnType
from graphfill.features.types.base import Truth
from graphfill.ops.gather import pool_scaled
from graphfill.ops.relabel import relabel
from graphfill.runtime.buffers import reused
from graphfill.store.columns import Cells
from graphfill.store.relation import Relation
from graphfill.store.stored import StoredGraph

KEPT_BYTES = 256 << 20  # that `keep` may hold, however small the budget


class View:
    """A graph's columns in a run's encoding, with the cells of held-out nodes hidden.

    Models read `cells` and `pooled`, which never return a hidden cell. Scoring reads `truths`,
    both for the answers and for a held-out node's other columns.
    """

    def __init__(
        self,
        graph: StoredGraph,
        rows: FeatureStore,
        stats: Sequence[ColumnType],
        shown: np.ndarray | None,
    ) -> None:
        """`shown` lists the nodes whose cells may be seen. None shows all."""
        self.graph, self.topology, self.column_stats, self._rows = graph, rows.topology, stats, rows
        stored = {column.name: index for index, column in enumerate(graph.manifest.columns)}
        # For each of the run's columns, its index in this graph, which may be newer than the run.
        self.stored_columns, self._encoders = [], []
        for each in stats:
            name = each.column.name
            if name not in stored:
                raise InputError(
                    f"{graph.root} has no column {name!r}, which the run was trained on."
                )
            column = graph.manifest.columns[stored[name]]
            vocabulary = graph.vocabulary(stored[name])
            problem = (
                each.check_reads(column, vocabulary)
                if column.kind == each.kind
                else f"is a {column.kind}, but the run was trained on a {each.kind}"
            )
            if problem:
                raise InputError(
                    f"Column {name!r} of {graph.root} {problem}. Import it alike, or train again."
                )
            self.stored_columns.append(stored[name])
            self._encoders.append(each.encoder(vocabulary))
        self._kept: tuple[np.ndarray, list[Cells]] | None = None
        if shown is None:
            self.visible = any_known(graph, self.stored_columns)
        else:
            self.visible = np.zeros(graph.manifest.nodes, bool)
            self.visible[shown] = True

    @property
    def dense(self) -> bool:
        """Whether every column is a dense matrix that is only shifted and scaled, as `pooled`
        needs."""
        return bool(self.column_stats) and all(encoder.affine for encoder in self._encoders)

    def on(self, topology: Relation) -> View:
        """The same cells on other edges, such as the training edges of link prediction."""
        view = copy.copy(self)
        view.topology = topology
        return view

    def expect(self, nodes: np.ndarray) -> None:
        """See `FeatureStore.expect`."""
        if self._rows.planner and self._kept_rows(nodes) is None:
            self._rows.expect(self.stored_columns, self._distinct(nodes)[0])

    def keep(self, nodes: np.ndarray) -> None:
        """Hold these nodes' rows, if each read of them would otherwise take a sweep."""
        size = len(nodes) * sum(self.graph.manifest.row_bytes())
        if self._rows.planner and 0 < size <= max(self.graph.budget.largest, KEPT_BYTES):
            nodes = np.unique(nodes)
            self._kept = nodes, self._rows.read(self.stored_columns, nodes)

    def cells(self, nodes: np.ndarray) -> list[Cells]:
        """The nodes' encoded cells in each column. Hidden ones are blank."""
        (stored, rows), visible = self._locate(nodes), self.visible.take(nodes)
        return [encode(cells, rows, visible) for encode, cells in zip(self._encoders, stored)]

    def pooled(self, nodes: np.ndarray, indptr: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """[nodes, 2 × total width]: the mean of each node's neighbours' features, and then its
        own. `indptr` and `neighbors` are the sampled edges in CSR form."""
        all_nodes = np.concatenate([nodes, neighbors])
        (stored, rows), visible = self._locate(all_nodes), self.visible.take(all_nodes)
        offsets = np.cumsum([0, *(each.column.width for each in self.column_stats)]).tolist()
        out = reused((len(nodes), 2 * offsets[-1]))
        for encoder, cells, offset in zip(self._encoders, stored, offsets):
            assert encoder.affine
            matrix, known = np.asarray(cells.matrix), encoder.usable(cells, rows) & visible
            shift, factor = (array.astype(matrix.dtype) for array in encoder.affine)
            pool_scaled(matrix, indptr, rows, known, shift, factor, offset, out)
        return out

    def truths(self, nodes: np.ndarray) -> list[Truth]:
        """The nodes' cells, hidden or not."""
        (stored, rows), all_visible = self._locate(nodes), np.ones(len(nodes), bool)
        return [
            Truth(encoder(cells, rows, all_visible), encoder.sizes(cells, rows))
            for encoder, cells in zip(self._encoders, stored)
        ]

    def _locate(self, nodes: np.ndarray) -> tuple[list[Cells], np.ndarray]:
        """Stored cells of the run's columns, and each node's row in them."""
        if self._kept and (rows := self._kept_rows(nodes)) is not None:
            return self._kept[1], rows
        if (whole := self._rows.mapped(len(nodes))) is not None:
            columns = [whole[index] for index in self.stored_columns]
            return columns, nodes.astype(np.int32, copy=False)
        distinct, rows = self._distinct(nodes)
        return self._rows.read(self.stored_columns, distinct), rows

    def _distinct(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return relabel(np.empty(0, np.int32), nodes.astype(np.int32), self.topology.nodes)

    def _kept_rows(self, nodes: np.ndarray) -> np.ndarray | None:
        """The nodes' rows among those that `keep` holds, if it holds them all."""
        if not self._kept or len(nodes) > len(kept := self._kept[0]):
            return None
        rows = kept.searchsorted(nodes).clip(max=len(kept) - 1).astype(np.int32)
        return rows if np.array_equal(kept[rows], nodes) else None


def any_known(graph: StoredGraph, columns: Sequence[int]) -> np.ndarray:
    """Whether each node has a known cell in any of these columns."""
    known = np.zeros(graph.manifest.nodes, bool)
    for column in columns:
        known |= graph.known(column)
    return known
