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
from graphfill.store.sources.files import Sheet, read_sheet
from graphfill.store.topology import Topology

FLAG_RUN = 8  # this many 0/1 columns side by side are one set


@dataclass(frozen=True)
class _Table:
    """A table whose header is settled."""

    name: str
    rows: pa.Table
    first_row: int  # the number that the user's editor gives to row 0

    def find(self, column: str, flag: str) -> str:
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
    edge_table = _settle(edge_sheet, [options.source, options.target], listed, options)
    source = edge_table.find(options.source, "--source")
    if source == (target := edge_table.find(options.target, "--target")):
        raise InputError(f"--source and --target both name column {source!r}.")
    ends = pa.chunked_array(
        edge_table.ids(source).chunks + edge_table.ids(target).chunks, pa.large_string()
    )
    coded = pc.dictionary_encode(ends).combine_chunks()
    linked = coded.dictionary

    tables = [_settle(sheet, [options.id or "0"], [linked], options) for sheet in node_sheets]
    node_table, ids = _join(tables, options, linked)
    edge_only = linked.filter(pc.invert(pc.is_in(linked, ids)))
    ids = pa.concat_arrays([ids, edge_only])
    numbers = pc.index_in(linked, ids).to_numpy()
    sources, targets = np.split(numbers[coded.indices.to_numpy()], 2)
    topology = Topology.from_edges(sources, targets, len(ids))
    if not topology.edges:
        raise InputError(f"{edge_sheet.name} has no edges between different nodes.")

    attributes, label = _attributes(node_table, len(ids), options)
    tally = Tally.of(sources, targets, topology, len(edge_only))
    return Contents(topology, attributes, label, ids, node_table.rows if tables else None, tally)


def _find(names: list[str], column: str) -> str | None:
    """A column by name, or else by position."""
    if column in names:
        return column
    if column.removeprefix("-").isdecimal() and -len(names) <= int(column) < len(names):
        return names[int(column)]
    return None


def _settle(sheet: Sheet, keys: list[str], ids: list[pa.Array], options: TableOptions) -> _Table:
    header = options.header
    if header is None and not sheet.typed:
        found = [_find(sheet.parts[0].column_names, key) for key in keys]
        positions = [int(name) for name in found if name is not None]
        others = [kinds.as_text(column) for column in ids if not pa.types.is_nested(column.type)]
        header = None in found or sheet.has_header(positions, others)
    return _Table(sheet.name, sheet.table(bool(header)), 2 if header and not sheet.typed else 1)


def _join(tables: list[_Table], options: TableOptions, linked: pa.Array) -> tuple[_Table, pa.Array]:
    """One row for each id in any node table. The id column's name is in the schema's metadata."""
    if not tables:
        return _Table("the node table", pa.table({}), 1), pa.array([], pa.large_string())
    named = [_find(table.rows.column_names, options.id or "0") for table in tables]
    if not any(named):
        tables[0].find(options.id or "0", "--id")
    keys = [name or table.rows.column_names[0] for name, table in zip(named, tables)]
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
    if len(ids) and len(linked) and not pc.any(pc.is_in(ids, linked)).as_py():
        hint = "Ids are text, and must be spelled alike in both."
        for name, values in zip(table.rows.column_names, table.rows.columns):
            flat = not pa.types.is_nested(values.type)
            if flat and pc.any(pc.is_in(kinds.as_text(values), linked)).as_py():
                hint = f"Column {name!r} does: add --id {name!r}."
                break
        raise InputError(f"No id in column {key!r} of {table.name} matches an edge. {hint}")
    if len(repeats := np.flatnonzero(pc.index_in(ids, ids).to_numpy() != np.arange(len(ids)))):
        raise InputError(
            f"{table.name}, row {repeats[0] + table.first_row}: id {ids[repeats[0]].as_py()!r} "
            "is repeated. Keep one row for each node."
        )
    return ids


def _attributes(
    table: _Table, nodes: int, options: TableOptions
) -> tuple[list[Attribute], Attribute | None]:
    declared = {table.find(name, "--kind"): kind for name, kind in options.kinds.items()}
    label = table.find(options.label, "--label") if options.label else None
    skipped = {table.find(name, "--ignore") for name in options.ignore}
    skipped |= {label or "", (table.rows.schema.metadata or {}).get(b"id", b"").decode()}

    def read(name: str) -> Attribute:
        values = kinds.clean(table.rows[name].combine_chunks(), options)
        values = pa.concat_arrays([values, pa.nulls(nodes - len(values), values.type)])
        try:
            if name == label:
                kind = declared.get(name, "set" if pa.types.is_nested(values.type) else "category")
            else:
                kind = declared.get(name) or kinds.infer_kind(name, values)
            return kinds.to_attribute(name, values, kind)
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
