"""The user's node table: reading it back, and writing cells into it in its own manner."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import time
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.store.columns import Column
from graphfill.store.export import lists_as_json
from graphfill.store.narrow import widened
from graphfill.store.sources.cells import (
    Dialect,
    has_decimal_commas,
    with_decimal_points,
    without_blanks,
)
from graphfill.store.sources.kinds import NUMBER, as_text, is_list, is_number, is_text
from graphfill.store.sources.lists import (
    BRACES,
    BRACKETS,
    TUPLES,
    are_postgres_arrays,
    as_postgres_arrays,
)
from graphfill.store.sparse import Sparse
from graphfill.store.stored import StoredGraph

BATCH_ROWS = 1 << 14


@dataclass(frozen=True)
class _Style:
    """How a column's known cells are written."""

    blank: bool = False  # there are none
    whole: bool = False  # they are whole numbers
    integers: bool = False  # and are written without a fraction
    decimal_commas: bool = False
    extremes: tuple[float, float] = (-math.inf, math.inf)
    spell_lists: Callable[[pa.Array], pa.Array] | None = None  # if they are bracketed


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
        self._style = cache(self._find_style)
        self._attribute = cache(graph.attribute)
        empty = self._file.schema_arrow.empty_table() if self._file else self._made(range(0))
        self._id = (empty.schema.metadata or {}).get(b"id", b"").decode()
        self._dialect = Dialect.of(empty.schema)
        self._empty = empty.replace_schema_metadata()
        self.names = empty.column_names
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
        filled[rows] = True
        for name, own in parts.items():
            at, old = table.column_names.index(name), table[name].combine_chunks()
            order = np.arange(len(table))
            order[rows] = len(table) + np.arange(len(rows))
            if name != column.name:  # in a newer table, a row may lack only some of the flags
                known = np.flatnonzero(without_blanks(name, table[name], self._dialect).is_valid())
                order[known] = known
            if self._style(name).blank and not is_text(old.type):  # its type says nothing
                old = pa.nulls(len(old), own.type)
            dtype = old.type.value_type if pa.types.is_dictionary(old.type) else old.type
            new = self._spelled(own, column, name, dtype)
            table = table.set_column(at, name, _replaced(old, new, order))
        return table.add_column(at + 1, f"{column.name}__filled", pa.array(filled))

    def typed(self, table: pa.Table) -> pa.Table:
        """The last touch, for columns that came as text: an empty cell is null."""
        numbers = {column.name for column in self._columns if column.kind == "number"}
        for at, name in enumerate(table.column_names):
            if name in self._dialect.text_columns and is_text((cells := table[name]).type):
                cells = pc.if_else(pc.equal(cells, ""), None, cells)
                if name in numbers and not self._textual:
                    style, plain = self._style(name), pc.utf8_trim_whitespace(cells)
                    plain = with_decimal_points(plain) if style.decimal_commas else plain
                    cells = pc.if_else(pc.match_substring_regex(plain, NUMBER), plain, None)
                    cells = cells.cast(pa.int64() if style.integers else pa.float64())
                table = table.set_column(at, name, cells)
        return table

    def _spelled(self, values: pa.Array, column: Column, name: str, dtype: pa.DataType) -> pa.Array:
        if not len(values):
            return pa.nulls(0, dtype)
        style = self._style(name)
        if column.kind == "number":
            return _spelled_numbers(values, style, dtype)
        if is_list(values.type) and not is_list(dtype):
            items = values.cast(pa.large_list(pa.large_string()))
            if column.kind != "text" and style.spell_lists:
                values = style.spell_lists(values)
            elif joint := " " if column.kind == "text" else self._dialect.list_separator:
                values = pc.binary_join(items, pa.scalar(joint, pa.large_string()))
            else:
                values = pc.list_element(items, 0)
        if pa.types.is_time(dtype):
            return pa.array(map(time.fromisoformat, values.to_pylist()), dtype)
        if is_text(values.type) and is_number(dtype):  # a run may know the code 7 as 7.0
            values = pc.replace_substring_regex(values, r"\.0$", "")
        return values.cast(dtype)

    def _find_style(self, name: str) -> _Style:
        if self._file is None or pa.types.is_nested(self._empty[name].type):
            return _Style()
        cells = without_blanks(name, self._file.read([name])[name], self._dialect).drop_null()
        if not len(cells):
            return _Style(blank=True)
        commas = integers = False
        if is_text(cells.type):
            if pc.any(pc.match_substring_regex(cells, f"{BRACKETS}|{BRACES}|{TUPLES}")).as_py():
                postgres = are_postgres_arrays(cells)
                return _Style(spell_lists=as_postgres_arrays if postgres else lists_as_json)
            commas = has_decimal_commas(name, cells, self._dialect)
            cells = pc.utf8_trim_whitespace(with_decimal_points(cells) if commas else cells)
            cells = cells.filter(pc.match_substring_regex(cells, NUMBER))
            integers = bool(pc.all(pc.match_substring_regex(cells, r"^-?\d{1,15}$")).as_py())
        if not len(cells) or not (is_text(cells.type) or is_number(cells.type)):
            return _Style()
        numbers = cells.cast(pa.float64(), safe=False).to_numpy()
        whole = bool((numbers == np.rint(numbers)).all())
        return _Style(False, whole, integers, commas, (numbers.min(), numbers.max()))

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


def _spelled_numbers(values: pa.Array, style: _Style, dtype: pa.DataType) -> pa.Array:
    if style.whole or pa.types.is_decimal(dtype):
        values = pc.add(pc.round(values, 0 if style.whole else dtype.scale), 0.0)  # -0 becomes 0
    if not is_text(dtype):
        return values.cast(dtype, safe=False)
    if style.whole:
        fraction = "" if style.integers else ".0"
        text = pa.array([f"{value:.0f}{fraction}" for value in values.to_pylist()])
    else:
        # The figures that a float32 holds, unless they are too few, or round past the known range.
        short = as_text(values.cast(pa.float32(), safe=False))
        rounded, (least, greatest) = short.cast(pa.float64()).to_numpy(), style.extremes
        enough = (np.abs(rounded) < 1e5) & (least <= rounded) & (rounded <= greatest)
        text = pc.if_else(enough, short, as_text(values))
    return (pc.replace_substring(text, ".", ",") if style.decimal_commas else text).cast(dtype)


def _replaced(old: pa.Array, new: pa.Array, order: np.ndarray) -> pa.Array:
    """`order` picks from the old cells and then the new. A dictionary keeps its values' order."""
    if not pa.types.is_dictionary(old.type):
        return pa.concat_arrays([old, new]).take(order)
    names = pc.unique(pa.concat_arrays([old.dictionary, new]))
    codes = pa.concat_arrays([old.indices, pc.index_in(new, names).cast(old.type.index_type)])
    return pa.DictionaryArray.from_arrays(codes.take(order), names, ordered=old.type.ordered)
