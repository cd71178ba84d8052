"""The user's node table: reading it back, and writing cells into it in its own manner."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import time
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.store.columns import Column
from graphfill.store.export import lists_as_json
from graphfill.store.narrow import widened
from graphfill.store.sources.kinds import as_text, is_list, is_text
from graphfill.store.sources.sheets import NUMBER
from graphfill.store.sparse import Sparse
from graphfill.store.stored import StoredGraph

BATCH_ROWS = 1 << 14
WHOLE = r"^\s*-?\d{1,15}\s*$"


class UserTable:
    """Its rows, and then one for each node seen only in the edges. A graph that came without a
    table gets one of its ids and columns."""

    def __init__(self, graph: StoredGraph, textual: bool) -> None:
        """If `textual`, numbers that came as text stay so. Otherwise they get a type."""
        self._graph = graph
        self._file = graph.parquet("table")
        self._textual = textual
        self._columns = graph.manifest.columns
        self._vocabulary = cache(graph.vocabulary)
        self._is_whole = cache(self._holds_whole_numbers)
        self._is_bracketed = cache(self._holds_brackets)
        self._attribute = cache(graph.attribute)
        empty = self._file.schema_arrow.empty_table() if self._file else self._made(range(0))
        manner = empty.schema.metadata or {}
        self._empty = empty.replace_schema_metadata()
        self.names = empty.column_names
        self._id, self._separator = (
            manner.get(key, b"").decode() for key in (b"id", b"list_separator")
        )
        self._texts = set(json.loads(manner.get(b"text_columns", "[]")))
        self._listed = self._file.metadata.num_rows if self._file else graph.manifest.nodes
        self._more = self._more_ids()

    def batches(self, rows: range) -> Iterator[tuple[int, pa.Table]]:
        """Each with its first row. There is at least one."""
        yield 0, self._with_id_type(self._empty)
        own = range(rows.start, min(rows.stop, self._listed))
        if self._file is None:
            for at in own[::BATCH_ROWS]:
                yield at, self._made(range(at, min(at + BATCH_ROWS, own.stop)))
            return
        first = 0
        for group in range(self._file.num_row_groups):
            size = self._file.metadata.row_group(group).num_rows
            if wanted := range(max(first, own.start), min(first + size, own.stop)):
                table = self._with_id_type(
                    self._file.read_row_group(group).replace_schema_metadata()
                )
                for at in wanted[::BATCH_ROWS]:
                    yield at, table.slice(at - first, min(BATCH_ROWS, wanted.stop - at))
            first += size
        for at in range(max(rows.start, self._listed), rows.stop, BATCH_ROWS):
            ids = self._more.slice(at - self._listed, min(BATCH_ROWS, rows.stop - at))
            blanks = {field.name: pa.nulls(len(ids), field.type) for field in self._empty.schema}
            yield at, pa.table(blanks | {self._id: ids})

    def fill(self, table: pa.Table, place: int, rows: np.ndarray, values: pa.Array) -> pa.Table:
        """Put values into some rows of the graph's column `place`, and flag them beside it."""
        column = self._columns[place]
        parts = {column.name: values}
        if column.name not in self.names:  # a set that came as a run of 0/1 columns
            owners = pc.list_parent_indices(values).to_numpy()
            items = pc.list_flatten(values)
            parts = {
                name: pa.array(
                    np.bincount(owners[np.asarray(pc.equal(items, name))], minlength=len(values))
                )
                for name in self._vocabulary(place)
            }
        filled = np.zeros(len(table), bool)
        order = np.arange(len(table))
        filled[rows], order[rows] = True, len(table) + np.arange(len(rows))
        for name, own in parts.items():
            at, old = table.column_names.index(name), table[name].combine_chunks()
            dtype = old.type.value_type if pa.types.is_dictionary(old.type) else old.type
            new = self._spelled(own, column, name, dtype)
            table = table.set_column(at, name, _replaced(old, new, order))
        return table.add_column(at + 1, f"{column.name}__filled", pa.array(filled))

    def typed(self, table: pa.Table) -> pa.Table:
        """The last touch, for columns that came as text: an empty cell is null."""
        numbers = {column.name for column in self._columns if column.kind == "number"}
        for at, name in enumerate(table.column_names):
            if name in self._texts and is_text((cells := table[name]).type):
                cells = pc.if_else(pc.equal(cells, ""), None, cells)
                if name in numbers and not self._textual:
                    plain = pc.utf8_trim_whitespace(cells)
                    cells = pc.if_else(pc.match_substring_regex(plain, NUMBER), plain, None)
                    cells = cells.cast(pa.int64() if self._is_whole(name) else pa.float64())
                table = table.set_column(at, name, cells)
        return table

    def _spelled(self, values: pa.Array, column: Column, name: str, dtype: pa.DataType) -> pa.Array:
        if pa.types.is_null(dtype) or not len(values):
            return pa.nulls(len(values), dtype)
        if column.kind == "number":
            whole = pa.types.is_integer(dtype) or (is_text(dtype) and self._is_whole(name))
            rounded = pc.round(values, getattr(dtype, "scale", 0))
            if is_text(dtype):
                # The figures that a float32 holds, unless they are too few for the number's size.
                short = as_text(values.cast(pa.float32(), safe=False))
                text = pc.if_else(pc.less(pc.abs(values), 1e5), short, as_text(values))
                return (rounded.cast(pa.int64()) if whole else text).cast(dtype)
            values = rounded if whole or pa.types.is_decimal(dtype) else values
            return values.cast(dtype, safe=False)
        if is_list(values.type) and not is_list(dtype):
            items = values.cast(pa.large_list(pa.large_string()))
            if column.kind != "text" and self._is_bracketed(name):
                values = lists_as_json(values)
            elif joint := " " if column.kind == "text" else self._separator:
                values = pc.binary_join(items, pa.scalar(joint, pa.large_string()))
            else:
                values = pc.list_element(items, 0)
        if pa.types.is_time(dtype):
            return pa.array(map(time.fromisoformat, values.to_pylist()), dtype)
        return values.cast(dtype)

    def _holds_whole_numbers(self, name: str) -> bool:
        cells = self._cells(name)
        numbers = cells.filter(pc.match_substring_regex(cells, NUMBER))
        return bool(pc.all(pc.match_substring_regex(numbers, WHOLE)).as_py())

    def _holds_brackets(self, name: str) -> bool:
        return bool(pc.any(pc.starts_with(self._cells(name), "[")).as_py())

    def _cells(self, name: str) -> pa.ChunkedArray:
        assert self._file
        return as_text(self._file.read([name])[name])

    def _more_ids(self) -> pa.Array:
        """Those seen only in the edges, in the type of the table's ids if that keeps them whole."""
        if self._listed == self._graph.manifest.nodes:
            return pa.array([])
        ids = self._graph.ids[self._listed :]
        with suppress(pa.ArrowException):
            if as_text(typed := ids.cast(self._empty[self._id].type)).equals(ids):
                return typed
        return ids

    def _with_id_type(self, table: pa.Table) -> pa.Table:
        if not len(self._more):
            return table
        return table.set_column(
            self.names.index(self._id), self._id, table[self._id].cast(self._more.type)
        )

    def _made(self, rows: range) -> pa.Table:
        graph = self._graph
        nodes = graph.topology.by_stable_id[rows.start : rows.stop]
        columns = {"id": graph.ids[rows.start : rows.stop]}
        for place, column in enumerate(self._columns):
            cells = widened(self._attribute(place).cells[nodes])
            matrix, blank = cells.matrix, pa.array(~cells.known)
            if isinstance(matrix, Sparse) and column.discrete:
                bounds = matrix.indptr
                items = pa.array(self._vocabulary(place), pa.string()).take(matrix.indices)
            else:
                dense = matrix.dense(column.width) if isinstance(matrix, Sparse) else matrix
                bounds, items = np.arange(len(nodes) + 1) * column.width, dense.ravel()
            columns[column.name] = pa.LargeListArray.from_arrays(bounds, items, mask=blank)
        return pa.table(columns)


def _replaced(old: pa.Array, new: pa.Array, order: np.ndarray) -> pa.Array:
    """`order` picks from the old cells and then the new. A dictionary keeps its values' order."""
    if not pa.types.is_dictionary(old.type):
        return pa.concat_arrays([old, new]).take(order)
    names = pc.unique(pa.concat_arrays([old.dictionary, new]))
    codes = pa.concat_arrays([old.indices, pc.index_in(new, names).cast(old.type.index_type)])
    return pa.DictionaryArray.from_arrays(codes.take(order), names, ordered=old.type.ordered)
