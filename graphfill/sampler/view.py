"""The graph as a run sees it."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from graphfill.errors import InputError
from graphfill.sampler.codecs import Codec
from graphfill.sampler.gather import pool_scaled
from graphfill.sampler.relabel import relabel
from graphfill.store.buffers import reused
from graphfill.store.columns import NGRAM_MARK, Cells, Column
from graphfill.store.rows import Rows
from graphfill.store.sparse import Sparse
from graphfill.store.stored import StoredGraph
from graphfill.store.topology import Topology


class View:
    """A graph's columns in a run's encoding, with the cells of held-out nodes hidden.

    Models are fed by `cells`, which cannot return a hidden cell. `answers` serves scoring, where
    a held-out cell is estimated from the same node's other columns too.
    """

    def __init__(
        self, graph: StoredGraph, rows: Rows, codecs: Sequence[Codec], shown: np.ndarray | None
    ) -> None:
        """`shown` lists the nodes whose cells may be seen. None shows all."""
        self.graph, self.topology, self.codecs, self._rows = graph, rows.topology, codecs, rows
        self.places = [_place(graph, codec.column) for codec in codecs]
        self._mappings = [
            codec.mapping(graph.vocabulary(place)) for codec, place in zip(codecs, self.places)
        ]
        for codec, mapping in zip(codecs, self._mappings):
            if codec.column.kind != "text" and len(mapping) and mapping.max() < 0:
                raise InputError(
                    f"Column {codec.column.name!r} of {graph.root} has none of the values that the "
                    f"run knows, such as {codec.vocabulary[0]!r}. Spell them alike, or train again."
                )
        # For each text, -1 at its n-grams. They are inputs, and do not count as values.
        self._words = {
            place: -np.array([t.startswith(NGRAM_MARK) for t in graph.vocabulary(place)], np.int32)
            for codec, place in zip(codecs, self.places)
            if codec.column.tokenizer == "ngrams"
        }
        if shown is None:
            self.visible = any_known(graph, self.places)
        else:
            self.visible = np.zeros(graph.manifest.nodes, bool)
            self.visible[shown] = True

    @property
    def dense(self) -> bool:
        return bool(self.codecs) and not any(c.column.sparse or c.knee for c in self.codecs)

    def on(self, topology: Topology) -> View:
        """The same cells with other edges: those that a link run may see."""
        view = copy.copy(self)
        view.topology = topology
        return view

    def cells(self, nodes: np.ndarray) -> list[Cells]:
        return self._encode(*self._locate(nodes), self.visible.take(nodes))

    def pooled(self, nodes: np.ndarray, indptr: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """[nodes, 2 × the columns' widths]: the mean of each node's neighbours' cells, beside its
        own. The columns must be dense. No row is copied on the way."""
        everyone = np.concatenate([nodes, neighbors])
        (raw, rows), shown = self._locate(everyone), self.visible.take(everyone)
        firsts = np.cumsum([0, *(codec.column.width for codec in self.codecs)]).tolist()
        out = reused((len(nodes), 2 * firsts[-1]))
        for codec, place, first in zip(self.codecs, self.places, firsts):
            matrix = np.asarray(raw[place].matrix)
            known = codec.usable(raw[place], rows) & shown
            shift, factor = codec.scaling(matrix.dtype)
            pool_scaled(matrix, indptr, rows, known, shift, factor, first, out)
        return out

    def answers(self, nodes: np.ndarray) -> list[tuple[Cells, np.ndarray]]:
        """The true cells, and how many values each holds, counting those outside the vocabulary."""
        raw, rows = self._locate(nodes)
        sizes = [self._sizes(place, raw[place].matrix, rows) for place in self.places]
        return list(zip(self._encode(raw, rows, np.ones(len(nodes), bool)), sizes))

    def _sizes(self, place: int, matrix: Sparse | np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not isinstance(matrix, Sparse):
            return np.ones(len(rows), int)
        if (words := self._words.get(place)) is not None:
            return matrix.renumber(rows, words, np.ones(len(rows), bool)).sizes
        return matrix.indptr[rows + 1] - matrix.indptr[rows]

    def _locate(self, nodes: np.ndarray) -> tuple[list[Cells], np.ndarray]:
        """Stored cells, and each node's row in them."""
        if (whole := self._rows.mapped(len(nodes))) is not None:
            return whole, nodes.astype(np.int32, copy=False)
        distinct, rows = relabel(np.empty(0, np.int32), nodes.astype(np.int32), self.topology.nodes)
        return self._rows.fetch(distinct), rows

    def _encode(self, raw: list[Cells], rows: np.ndarray, shown: np.ndarray) -> list[Cells]:
        return [
            codec.encode(raw[place], rows, mapping, shown)
            for codec, place, mapping in zip(self.codecs, self.places, self._mappings)
        ]


def any_known(graph: StoredGraph, columns: Sequence[int]) -> np.ndarray:
    """Whether each node has a known cell in any of these columns."""
    known = np.zeros(graph.manifest.nodes, bool)
    for column in columns:
        known |= graph.known(column)
    return known


def _place(graph: StoredGraph, wanted: Column) -> int:
    """Where a graph, perhaps newer than the run, keeps one of the run's columns."""
    for place, column in enumerate(graph.manifest.columns):
        if column.name != wanted.name:
            continue
        if _form(column) != _form(wanted):
            raise InputError(
                f"Column {column.name!r} of {graph.root} is a {_form(column)}, but the run was "
                f"trained on a {_form(wanted)}. Import it with --kind, or train again."
            )
        return place
    raise InputError(f"{graph.root} has no column {wanted.name!r}, which the run was trained on.")


def _form(column: Column) -> str:
    if column.kind != "vector":
        return column.kind
    return f"{'sparse' if column.sparse else 'dense'} vector of width {column.width}"
