"""Deciding whether a table has a header, and which of its columns hold ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.io.tables.first_row import (
    ID_WORDS,
    check_untitled,
    has_header,
    starts_with_no_id,
    unlike_its_columns,
)
from graphfill.io.tables.sheets import Sheet, first_row, read_sheet
from graphfill.runtime.arrow import as_text
from graphfill.runtime.files.location import Url
from graphfill.runtime.pool import Pool, Threads

Key = str | int  # a column as the user named it, or a position


@dataclass(frozen=True)
class OtherIds:
    """What the graph's other tables say about ids, for `has_header`."""

    ids: list[pa.Array] = field(default_factory=list)
    first_cells: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def from_nodes(cls, sheets: list[Sheet], key: str | None) -> OtherIds:
        """From the first rows of node tables whose own headers are not decided yet."""
        known = cls()
        for sheet in sheets:
            head = sheet.heads[0]
            names = head.column_names if sheet.typed else first_row(head)
            name = lookup(names, key or 0)
            ids = head.column(0 if name is None else names.index(name))
            if not sheet.typed:
                known.first_cells[ids[0].as_py().strip()] = name == key or unlike_its_columns(head)
            if not pa.types.is_nested(ids.type):
                known.ids.append(as_text(ids if sheet.typed else ids[1:]))
        return known

    @classmethod
    def from_edges(cls, table: Table, ids: pa.Array) -> OtherIds:
        named = table.header or table.sheet.typed
        return cls([ids], dict.fromkeys(table.names if named else [], True))


@dataclass(frozen=True)
class Table:
    """A sheet, with its header and its columns of ids decided."""

    sheet: Sheet
    header: bool
    names: list[str]  # of its columns, without pandas' row numbers
    keys: list[Key]  # its columns of ids

    @classmethod
    def resolve(
        cls, sheet: Sheet, given: Sequence[str | None], known: OtherIds, header: bool | None
    ) -> Table:
        """Its columns of ids are those given, or else the first."""
        keys: list[Key] = [place if key is None else key for place, key in enumerate(given)]
        if header is None and not sheet.typed:
            found = [lookup(sheet.heads[0].column_names, key) for key in keys]
            positions = [int(name) for name in found if name is not None]
            header = None in found or has_header(sheet, positions, known.ids, known.first_cells)
        if not sheet.typed:
            check_untitled(sheet, bool(header))
        first, *rest = names = sheet.head(bool(header)).column_names

        # pandas writes its row numbers as a first column without a name.
        spare = first in ("", "Unnamed: 0") and len(rest) >= len(keys) and "0" not in given
        if spare and (len(keys) == 2 or given[0] in rest or ID_WORDS.fullmatch(rest[0])):
            # A position that the user gave counts that column too.
            keys = [key if isinstance(key, int) else lookup(names, key) or key for key in keys]
            names = rest
        return cls(sheet, bool(header), names, keys)

    @property
    def name(self) -> str:
        return self.sheet.name

    def at(self, row: int) -> str:
        """A row from 0, under the number that the user's editor gives it."""
        return f"{self.name}, row {row + (2 if self.header and not self.sheet.typed else 1)}"

    def read(self, pool: Pool) -> pa.Table:
        return self.sheet.table(self.header, pool).select(self.names)

    def ids(self, rows: pa.Table, column: str) -> pa.Array:
        ids = ids_in(self.name, rows, column)
        if (row := first_blank(ids)) >= 0:
            raise self.blank(row, column)
        return ids

    def blank(self, row: int, column: str) -> InputError:
        return InputError(f"{self.at(row)}: column {column!r} is blank. It needs an id.")


def ids_in(table: str, rows: pa.Table, column: str) -> pa.Array:
    """A column as text, in which a null is empty."""
    cells = rows[column]
    if pa.types.is_floating(cells.type) and (pc.max(pc.abs(cells)).as_py() or 0) >= 2**53:
        raise InputError(
            f"Column {column!r} of {table} has ids too long for its floats. Save them as text."
        )
    try:
        ids = as_text(cells)
    except pa.ArrowException:
        raise InputError(f"Column {column!r} of {table} cannot hold ids.") from None
    ids = ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()
    return ids.fill_null("") if ids.null_count else ids


def first_blank(ids: pa.Array) -> int:
    return pc.index(pc.binary_length(pc.utf8_trim_whitespace(ids)), 0).as_py()


def lookup(names: list[str], column: Key) -> str | None:
    """A column by name, in any case if that leaves no doubt, or else by position."""
    if isinstance(column, str) and column in names:
        return column
    alike = [name for name in names if name.strip().casefold() == str(column).strip().casefold()]
    if isinstance(column, str) and len(alike) == 1:
        return alike[0]
    if str(column).removeprefix("-").isdecimal() and -len(names) <= int(column) < len(names):
        return names[int(column)]
    return None


def find(table: str, names: list[str], column: Key, flag: str) -> str:
    if (found := lookup(names, column)) is None:
        raise InputError(
            f"{flag}: {table} has no column {column!r}. It has: {', '.join(names[:20])}."
        )
    return found


def read_node_ids(source: Url | pa.Table, count: int, ids: pa.Array) -> np.ndarray:
    """[count, rows]: the places among `ids` of a table's first `count` columns."""
    pool = Threads()
    sheet = read_sheet(source, "id" if count == 1 else "pair", pool.budget)
    if sheet.heads[0].num_columns < count:
        raise InputError(f"{sheet.name} needs {count} columns of ids.")
    header = not sheet.typed and starts_with_no_id(sheet, count, ids)
    table = Table.resolve(sheet, [None] * count, OtherIds(), header)
    found = []
    if not len(rows := table.read(pool)):
        raise InputError(f"{sheet.name} has no rows.")
    for column in table.names[:count]:
        found.append(pc.index_in(names := table.ids(rows, column), ids))
        if (row := pc.index(found[-1].is_null(), True).as_py()) >= 0:
            raise InputError(f"{table.at(row)}: the graph has no node {names[row].as_py()!r}.")
    return np.stack([places.to_numpy() for places in found])
