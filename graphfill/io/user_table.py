"""The user's node table: reading it back, and writing filled cells in each column's format."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.features.types import column_type
from graphfill.features.types.base import Writer
from graphfill.features.types.flags import flag_of
from graphfill.features.types.source import SourceColumn
from graphfill.io.reread import stored_source
from graphfill.io.tables.cells import Dialect
from graphfill.runtime.arrow import as_text, is_text
from graphfill.runtime.sparse import Sparse
from graphfill.store.quantize import dequantize
from graphfill.store.stored import StoredGraph

BATCH_ROWS = 1 << 14


class UserTable:
    """The imported table's rows, and then a row for each node seen only in the edges. For a graph
    that came without a table, one is generated from its ids and columns."""

    def __init__(self, graph: StoredGraph, textual: bool) -> None:
        """If `textual`, numbers that came as text stay so. Otherwise they get a type."""
        self._graph = graph
        self._file = graph.parquet("table")
        self._textual = textual
        self._columns = graph.manifest.columns
        self._vocabulary = cache(graph.vocabulary)
        self._writer, self._converter = cache(self._find_writer), cache(self._find_converter)
        self._attribute = cache(graph.attribute)
        empty = (
            self._file.schema_arrow.empty_table() if self._file else self._generated_rows(range(0))
        )
        self._id = (empty.schema.metadata or {}).get(b"id", b"").decode()
        self._dialect = Dialect.of(empty.schema)
        self._empty = empty.replace_schema_metadata()
        self.names = empty.column_names
        self._listed = self._file.metadata.num_rows if self._file else graph.manifest.nodes
        self._unlisted_ids = self._find_unlisted_ids()

    def batches(self, rows: range) -> Iterator[tuple[int, pa.Table]]:
        """Each batch with the number of its first row. There is at least one batch."""
        yield 0, self._with_id_type(self._empty)
        listed = range(rows.start, min(rows.stop, self._listed))
        if self._file is None:
            for at in listed[::BATCH_ROWS]:
                yield at, self._generated_rows(range(at, min(at + BATCH_ROWS, listed.stop)))
            return
        first = 0
        for group in range(self._file.num_row_groups):
            size = self._file.metadata.row_group(group).num_rows
            if wanted := range(max(first, listed.start), min(first + size, listed.stop)):
                table = self._with_id_type(
                    self._file.read_row_group(group).replace_schema_metadata()
                )
                for at in wanted[::BATCH_ROWS]:
                    yield at, table.slice(at - first, min(BATCH_ROWS, wanted.stop - at))
            first += size
        for at in range(max(rows.start, self._listed), rows.stop, BATCH_ROWS):
            ids = self._unlisted_ids.slice(at - self._listed, min(BATCH_ROWS, rows.stop - at))
            blanks = {field.name: pa.nulls(len(ids), field.type) for field in self._empty.schema}
            yield at, pa.table(blanks | {self._id: ids})

    def fill(self, table: pa.Table, column: int, rows: np.ndarray, values: pa.Array) -> pa.Table:
        """Put values into some rows of one of the graph's columns, and flag them beside it."""
        name = last = self._columns[column].name
        if name in self.names:
            table = _with_cells(table, name, rows, self._writer(column)(values))
        else:  # a set that came as a run of 0/1 columns
            for last in self._vocabulary(column):
                # In a newer table, a row may lack only some of them.
                source = self._dialect.source(last, table[last], self._graph.budget)
                blank, flags = ~source.known[rows], flag_of(values, last).cast(source.values.type)
                table = _with_cells(table, last, rows[blank], flags.filter(blank))
        filled = np.zeros(len(table), bool)
        filled[rows] = True
        position = table.schema.get_field_index(last) + 1
        return table.add_column(position, f"{name}__filled", pa.array(filled))

    def typed(self, table: pa.Table) -> pa.Table:
        """Convert the columns that came from a text file to their types, with empty cells null."""
        columns, texts = table.columns, set(self._dialect.text_columns)
        for position, (name, cells) in enumerate(zip(table.column_names, columns)):
            if name in texts and is_text(cells.type):
                cells = pc.if_else(pc.equal(cells, ""), None, cells)
                convert = None if self._textual else self._converter(name)
                columns[position] = convert(cells) if convert else cells
        return pa.table(columns, table.column_names)

    def _source(self, name: str) -> SourceColumn:
        assert self._file
        return stored_source(self._graph, self._file, self._dialect, name)

    def _find_writer(self, index: int) -> Writer:
        column = self._columns[index]
        if self._file is None:
            return lambda values: values.cast(self._empty[column.name].type)
        source = self._source(column.name)
        if source.is_blank and not is_text(source.values.type):  # its type then says nothing
            return lambda values: values
        return column_type(column.kind).writer(source)

    def _find_converter(self, name: str) -> Writer | None:
        for column in self._columns:
            if column.name == name and column_type(column.kind).scalar:
                return column_type(column.kind).typed(self._source(name))
        return None

    def _find_unlisted_ids(self) -> pa.Array:
        """The ids seen only in the edges, cast to the id column's type if that loses nothing."""
        if self._listed == self._graph.manifest.nodes:
            return pa.array([])
        ids = self._graph.ids[self._listed :]
        with suppress(pa.ArrowException):
            if as_text(typed := ids.cast(self._empty[self._id].type)).equals(ids):
                return typed
        return ids

    def _with_id_type(self, table: pa.Table) -> pa.Table:
        if not len(self._unlisted_ids):
            return table
        return table.set_column(
            self.names.index(self._id), self._id, table[self._id].cast(self._unlisted_ids.type)
        )

    def _generated_rows(self, rows: range) -> pa.Table:
        graph = self._graph
        nodes = graph.topology.by_stable_id[rows.start : rows.stop]
        columns = {"id": graph.ids[rows.start : rows.stop]}
        for index, column in enumerate(self._columns):
            cells = dequantize(self._attribute(index).cells[nodes])
            matrix, blank = cells.matrix, pa.array(~cells.known)
            if isinstance(matrix, Sparse) and self._vocabulary(index):
                bounds = matrix.indptr
                items = pa.array(self._vocabulary(index), pa.string()).take(matrix.indices)
            else:
                dense = matrix.dense(column.width) if isinstance(matrix, Sparse) else matrix
                bounds, items = np.arange(len(nodes) + 1) * column.width, dense.ravel()
            columns[column.name] = pa.LargeListArray.from_arrays(bounds, items, mask=blank)
        return pa.table(columns)


def _with_cells(table: pa.Table, name: str, rows: np.ndarray, new: pa.Array) -> pa.Table:
    old, order = table[name].combine_chunks(), np.arange(len(table))
    order[rows] = len(table) + np.arange(len(rows))
    if pa.types.is_dictionary(old.type) and old.type.value_type == new.type:
        values = pc.unique(pa.concat_arrays([old.dictionary, new]))  # in their order
        codes = pa.concat_arrays([old.indices, pc.index_in(new, values).cast(old.type.index_type)])
        cells = pa.DictionaryArray.from_arrays(codes.take(order), values, ordered=old.type.ordered)
    else:
        assert old.type == new.type or pc.all(old.is_null(nan_is_null=True), min_count=0).as_py()
        old = old if old.type == new.type else pa.nulls(len(old), new.type)
        cells = pa.concat_arrays([old, new]).take(order)
    return table.set_column(table.schema.get_field_index(name), name, cells)
