"""A graph from a table of edges and tables of nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import TableOptions
from graphfill.errors import InputError
from graphfill.store.columns import Attribute
from graphfill.store.contents import Contents, Tally
from graphfill.store.location import Url
from graphfill.store.sources import kinds
from graphfill.store.sources.files import ID_WORDS, Sheet, read_sheet
from graphfill.store.topology import Topology

Key = str | int  # a column as the user named it, or a position
FLAG_RUN = 8  # this many 0/1 columns side by side are one set


@dataclass(frozen=True)
class _Table:
    """A table whose header is settled."""

    name: str
    rows: pa.Table
    first_row: int  # the number that the user's editor gives to row 0

    def find(self, column: Key, flag: str) -> str:
        if (found := _find(self.rows.column_names, column)) is None:
            names = ", ".join(self.rows.column_names[:20])
            raise InputError(f"{flag}: {self.name} has no column {column!r}. It has: {names}.")
        return found

    def ids(self, column: str) -> pa.ChunkedArray:
        try:
            ids = kinds.as_text(self.rows[column])
        except pa.ArrowException:
            raise InputError(f"Column {column!r} of {self.name} cannot hold ids.") from None
        blank = pc.index(pc.fill_null(pc.equal(pc.utf8_trim_whitespace(ids), ""), True), True)
        if blank.as_py() >= 0:
            row = blank.as_py() + self.first_row
            raise InputError(f"{self.name}, row {row}: column {column!r} is blank. It needs an id.")
        return ids


def read_tables(
    edges: Url | pa.Table, nodes: Sequence[Url | pa.Table], options: TableOptions
) -> Contents:
    edge_sheet = read_sheet(edges, "edge")
    node_sheets = [read_sheet(source, "node") for source in nodes]
    if edge_sheet.parts[0].num_columns < 2:
        raise InputError(f"{edge_sheet.name} has one column. An edge needs a source and a target.")

    listed = [sheet.table(False).column(0) for sheet in node_sheets]
    edge_table, keys = _settle(edge_sheet, [options.source, options.target], listed, options.header)
    source, target = map(edge_table.find, keys, ("--source", "--target"))
    if source == target:
        raise InputError(f"--source and --target both name column {source!r}.")
    ends = edge_table.ids(source).chunks + edge_table.ids(target).chunks
    coded = pc.dictionary_encode(pa.chunked_array(ends, pa.large_string())).combine_chunks()
    linked, codes = coded.dictionary, coded.indices.to_numpy()

    tables = [_settle(sheet, [options.id], [linked], options.header) for sheet in node_sheets]
    node_table, ids = _join(tables, linked)
    edge_only = linked.filter(pc.invert(pc.is_in(linked, ids)))
    ids = pa.concat_arrays([ids, edge_only])
    numbers = pc.index_in(linked, ids).to_numpy()
    sources, targets = np.split(numbers[codes], 2)
    _check_spelling(
        edge_table, (source, target), ids, [sources, targets], len(ids) - len(edge_only)
    )
    topology = Topology.from_edges(sources, targets, len(ids))
    if not topology.edges:
        raise InputError(f"{edge_sheet.name} has no edges between different nodes.")

    attributes, label = _attributes(node_table, len(ids), options)
    tally = Tally.of(sources, targets, topology, len(edge_only))
    return Contents(topology, attributes, label, ids, node_table.rows if tables else None, tally)


def read_node_ids(source: Url | pa.Table, count: int, ids: pa.Array) -> np.ndarray:
    """[count, rows]: the places among `ids` of a table's first `count` columns."""
    sheet = read_sheet(source, "id" if count == 1 else "pair")
    if sheet.parts[0].num_columns < count:
        raise InputError(f"{sheet.name} needs {count} columns of ids.")
    header = not sheet.typed and sheet.starts_with_no_id(count, ids)
    (table, _), found = _settle(sheet, [None] * count, [ids], header), []
    if not len(table.rows):
        raise InputError(f"{sheet.name} has no rows.")
    for column in table.rows.column_names[:count]:
        found.append(pc.index_in(names := table.ids(column), ids))
        if (row := pc.index(found[-1].is_null(), True).as_py()) >= 0:
            raise InputError(
                f"{table.name}, row {row + table.first_row}: "
                f"the graph has no node {names[row].as_py()!r}."
            )
    return np.stack([places.to_numpy() for places in found])


def _find(names: list[str], column: Key) -> str | None:
    """A column by name, or else by position."""
    if isinstance(column, str) and column in names:
        return column
    if str(column).removeprefix("-").isdecimal() and -len(names) <= int(column) < len(names):
        return names[int(column)]
    return None


def _settle(
    sheet: Sheet, given: Sequence[str | None], ids: list[pa.Array], header: bool | None
) -> tuple[_Table, list[Key]]:
    """The table, and its columns of ids: those given, or else the first ones."""
    keys: list[Key] = [place if key is None else key for place, key in enumerate(given)]
    if header is None and not sheet.typed:
        found = [_find(sheet.parts[0].column_names, key) for key in keys]
        positions = [int(name) for name in found if name is not None]
        others = [kinds.as_text(column) for column in ids if not pa.types.is_nested(column.type)]
        header = None in found or sheet.has_header(positions, others)
    rows = sheet.table(bool(header))

    # pandas writes its row numbers as a first column without a name.
    first, *rest = rows.column_names
    spare = first in ("", "Unnamed: 0") and len(rest) >= len(keys) and "0" not in given
    if spare and (len(keys) == 2 or given[0] in rest or ID_WORDS.fullmatch(rest[0])):
        # A position that the user gave counts that column too.
        keys = [
            key if isinstance(key, int) else _find(rows.column_names, key) or key for key in keys
        ]
        rows = rows.remove_column(0)
    return _Table(sheet.name, rows, 2 if header and not sheet.typed else 1), keys


def _check_spelling(
    table: _Table, columns: tuple[str, str], ids: pa.Array, ends: list[np.ndarray], listed: int
) -> None:
    """Refuse an end whose ids would meet the others' but for padding or a float's `.0`."""
    for column, own, other in zip(columns, ends, ends[::-1]):
        used, elsewhere = np.zeros((2, len(ids)), bool)
        used[own] = elsewhere[other] = elsewhere[:listed] = True
        if (used & elsewhere).any():
            continue
        spelled = ids.filter(used)
        plain = pc.replace_substring_regex(pc.utf8_trim_whitespace(spelled), r"^(\d+)\.0$", r"\1")
        if (row := pc.index(pc.is_in(plain, ids.filter(elsewhere)), True).as_py()) >= 0:
            raise InputError(
                f"Column {column!r} of {table.name} has {spelled[row].as_py()!r} where other ids "
                f"have {plain[row].as_py()!r}. Ids are text, and must be spelled alike."
            )


def _join(settled: list[tuple[_Table, list[Key]]], linked: pa.Array) -> tuple[_Table, pa.Array]:
    """One row for each id in any node table. The id column's name is in the schema's metadata."""
    if not settled:
        return _Table("the node table", pa.table({}), 1), pa.array([], pa.large_string())
    tables = [table for table, _ in settled]
    named = [_find(table.rows.column_names, key) for table, (key,) in settled]
    if named.count(None) == len(named):
        tables[0].find(settled[0][1][0], "--id")
    keys = [
        table.rows.column_names[0] if name is None else name for name, table in zip(named, tables)
    ]
    own_ids = [_node_ids(table, key, linked) for table, key in zip(tables, keys)]
    ids = pc.unique(pa.chunked_array(own_ids))

    columns: dict[str, pa.ChunkedArray] = {}
    for table, key, own in zip(tables, keys, own_ids):
        rows = table.rows.take(pc.index_in(ids, own)) if len(tables) > 1 else table.rows
        rows = rows.drop_columns(key) if columns else rows
        if clash := columns.keys() & rows.column_names:
            raise InputError(f"{table.name} repeats column {min(clash)!r} of another node table.")
        columns |= dict(zip(rows.column_names, rows.columns))
    if len(ids) > len(own_ids[0]):
        columns[keys[0]] = ids
    joined = pa.table(columns, metadata={"id": keys[0]})
    return _Table(" and ".join(table.name for table in tables), joined, 1), ids


def _node_ids(table: _Table, key: str, linked: pa.Array) -> pa.Array:
    ids = table.ids(key).combine_chunks()
    matches = _matches(ids, linked)
    # A column without a name may be row numbers, which match ids that count from 0 by chance.
    if len(ids) and len(linked) and not (matches and key):
        for name, values in zip(table.rows.column_names, table.rows.columns):
            if name != key and _matches(values, linked) >= max(matches, 1):
                raise InputError(
                    f"Column {key!r} of {table.name} does not seem to hold the edges' ids. "
                    f"Column {name!r} does: add --id {name!r}."
                )
        if not matches:
            raise InputError(
                f"No id in column {key!r} of {table.name} matches an edge. It has "
                f"{ids[0].as_py()!r} and the edges have {linked[0].as_py()!r}; ids are text."
            )
    if len(repeats := np.flatnonzero(pc.index_in(ids, ids).to_numpy() != np.arange(len(ids)))):
        raise InputError(
            f"{table.name}, row {repeats[0] + table.first_row}: id {ids[repeats[0]].as_py()!r} "
            "is repeated. Keep one row for each node."
        )
    return ids


def _matches(values: pa.ChunkedArray, linked: pa.Array) -> int:
    try:
        return pc.sum(pc.is_in(linked, kinds.as_text(values)), min_count=0).as_py()
    except pa.ArrowException:  # a list, say
        return 0


def _attributes(
    table: _Table, nodes: int, options: TableOptions
) -> tuple[list[Attribute], Attribute | None]:
    declared = {table.find(name, "--kind"): kind for name, kind in options.kinds.items()}
    label = table.find(options.label, "--label") if options.label else None
    skipped = {table.find(name, "--ignore") for name in options.ignore}
    skipped |= {label or "", (table.rows.schema.metadata or {}).get(b"id", b"").decode()}

    def read(name: str) -> Attribute:
        try:
            values = kinds.clean(
                name, table.rows[name].combine_chunks(), declared.get(name), options
            )
            values = pa.concat_arrays([values, pa.nulls(nodes - len(values), values.type)])
            if name == label and name not in declared:
                return kinds.to_label(name, values)
            return kinds.to_attribute(
                name, values, declared.get(name) or kinds.infer_kind(name, values)
            )
        except InputError as error:
            raise InputError(f"{table.name}: {error}") from None

    attributes = (read(name) for name in table.rows.column_names if name not in skipped)
    return list(_merge_flags(attributes, set(declared))), read(label) if label else None


def _merge_flags(attributes: Iterator[Attribute], declared: set[str]) -> Iterator[Attribute]:
    def pattern(attribute: Attribute) -> bytes | None:
        """Flags merge only if they are blank together, so that no blank turns into a 0."""
        if attribute.column.name not in declared and kinds.is_flag(attribute):
            return attribute.cells.known.tobytes()
        return None

    for blanks, group in groupby(attributes, pattern):
        run = list(group)
        yield from [kinds.merge_flags(run)] if blanks and len(run) >= FLAG_RUN else run
