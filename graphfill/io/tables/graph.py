"""A graph from a table of edges and tables of nodes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import TableOptions
from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.io.tables.attributes import read_attributes
from graphfill.io.tables.edges import Edges
from graphfill.io.tables.headers import OtherIds, Table, find, ids_in, lookup
from graphfill.io.tables.sheets import Sheet, read_sheet
from graphfill.io.tables.stray_rows import check_nodes
from graphfill.runtime.arrow import as_text
from graphfill.runtime.files.location import Url
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import begin_stage
from graphfill.store.contents import GraphData, ImportCounts
from graphfill.store.csr import build_csr
from graphfill.store.disk_space import EDGE_BYTES, check_disk
from graphfill.store.incoming import incoming_edges
from graphfill.store.numbering import HashedIds, Numbering, first_occurrences
from graphfill.store.relation import inverse


def read_tables(
    edge_source: Url | pa.Table,
    sources: Sequence[Url | pa.Table],
    options: TableOptions,
    pool: Pool,
) -> GraphData:
    """Stable ids follow the node tables' rows. Then come other sources, and then other targets."""
    for kind in options.kinds.values():
        column_type(kind)  # a slip shows before anything is read
    edge_sheet = read_sheet(edge_source, "edge", pool.budget, options.separator)
    sheets = [read_sheet(source, "node", pool.budget, options.separator) for source in sources]
    if edge_sheet.head(header=False).num_columns < 2:
        raise InputError(
            f"{edge_sheet.name} has one column. An edge needs a source and a target. "
            "If its separator is unusual, add --separator."
        )
    # These err low: a text file's rows are estimated, and each edge may be listed both ways.
    least_rows = edge_sheet.rows // (1 if edge_sheet.typed else 2)
    check_disk(pool.budget, least_rows, EDGE_BYTES * least_rows // 2)
    numbering = Numbering(pool.budget)
    known = OtherIds.from_nodes(sheets, options.id)
    edge_table = Table.resolve(edge_sheet, [options.source, options.target], known, options.header)
    edges = Edges.read(edge_table, options, numbering, pool)

    known = OtherIds.from_edges(edge_table, numbering.ids())
    tables = [Table.resolve(sheet, [options.id], known, options.header) for sheet in sheets]
    tables += [_grouped(pair, known, options, pool) for pair in options.node_values]
    rows, listed = _join(tables, numbering, options, pool)
    declared = _declared(edge_sheet, numbering)
    ids, ends = numbering.ids(), edges.nodes(numbering.count)
    del numbering, known
    edges.check_spelling(ids, ends, listed)
    order = first_occurrences(np.concatenate([listed, declared, *ends]), np.zeros(len(ids), bool))
    count = len(edges.ends[0])
    csr = build_csr(edges.pairs(inverse(order)), len(ids), pool, options.directed, count)
    if not csr.edges:
        raise InputError(f"{edge_sheet.name} has no edges between different nodes.")

    name = " and ".join(table.name for table in tables) or "the node table"
    table = _with_dialect(rows, tables, options) if tables else None
    begin_stage("parsing columns")
    attributes, label = read_attributes(name, table, len(ids), options, pool.budget)
    counts = ImportCounts(csr.self_loops, csr.repeats, len(ids) - len(listed))
    contents = GraphData(csr.topology, attributes, label, ids.take(order), table, counts)
    if options.weight or options.directed:
        sampled = incoming_edges(
            csr.topology, csr.weights, options.directed, bool(options.weight), pool
        )
        contents = replace(
            contents, weights=csr.weights if options.weight else None, sampled=sampled
        )
    return replace(
        contents,
        times=csr.times if options.time else None,
        directed_edges=csr.edges if options.directed else None,
    )


def _declared(sheet: Sheet, numbering: Numbering) -> np.ndarray:
    """A Matrix Market file has its nodes from 1 to its size, with edges or without."""
    count = int((sheet.heads[0].schema.metadata or {}).get(b"matrix_size", 0))
    return numbering.number(HashedIds.of(as_text(pa.array(np.arange(1, count + 1)))))


def _grouped(pair: str, known: OtherIds, options: TableOptions, pool: Pool) -> Table:
    """Rows of (id, value), as a node table with a column of lists."""
    name, _, source = pair.partition("=")
    sheet = read_sheet(source, "value", pool.budget, options.separator)
    table = Table.resolve(sheet, [None], known, options.header)
    if len(table.names) < 2:
        raise InputError(
            f"--node-values: {sheet.name} needs a column of ids, and then one of values."
        )
    rows = table.read(pool)
    values = ids_in(sheet.name, rows, table.names[1])
    pairs = pa.table({"id": table.ids(rows, table.names[0]), "value": values})
    pairs = pairs.filter(pc.not_equal(pc.utf8_trim_whitespace(values), ""))
    lists = pairs.group_by("id", use_threads=False).aggregate([("value", "list")])
    grouped = read_sheet(
        pa.table([lists["id"], lists["value_list"]], [table.names[0], name]), "node", pool.budget
    )
    return Table.resolve(replace(grouped, name=sheet.name), [None], OtherIds(), None)


def _with_dialect(rows: pa.Table, tables: list[Table], options: TableOptions) -> pa.Table:
    """With what it takes to write filled cells in the same style as the others."""
    texts = [name for table in tables if not table.sheet.typed for name in table.names]
    semicolons = [name for table in tables if table.sheet.semicolons for name in table.names]
    dialect = {
        "text_columns": json.dumps(texts),
        "semicolon_columns": json.dumps(semicolons),
        "list_separator": options.list_separator or "",
        "na": json.dumps(options.na),
    }
    return rows.replace_schema_metadata(rows.schema.metadata | dialect)


def _join(
    tables: list[Table], numbering: Numbering, options: TableOptions, pool: Pool
) -> tuple[pa.Table, np.ndarray]:
    """One row for each id in any node table, and those ids' numbers.

    The id column's name is in the schema's metadata.
    """
    if not tables:
        return pa.table({}), np.empty(0, np.int32)
    named = [lookup(table.names, table.keys[0]) for table in tables]
    if named.count(None) == len(named):
        find(tables[0].name, tables[0].names, tables[0].keys[0], "--id")
    keys = [table.names[0] if name is None else name for name, table in zip(named, tables)]
    endpoint_ids, contents = numbering.ids(), [table.read(pool) for table in tables]
    for table, rows, key in zip(tables, contents, keys):
        check_nodes(table, rows, key, endpoint_ids, options.na)
    numbers = [_number(*each, endpoint_ids, numbering) for each in zip(tables, contents, keys)]
    listed = first_occurrences(np.concatenate(numbers), np.zeros(numbering.count, bool))

    columns: dict[str, pa.ChunkedArray] = {}
    for table, rows, key, table_numbers in zip(tables, contents, keys, numbers):
        rows = rows.drop_columns(key) if columns else rows
        if clash := columns.keys() & rows.column_names:
            raise InputError(f"{table.name} repeats column {min(clash)!r} of another node table.")
        if not np.array_equal(table_numbers, listed):
            row_of = np.full(numbering.count, -1, np.int32)
            row_of[table_numbers] = np.arange(len(table_numbers))
            rows = rows.take(pa.array(row_of[listed], mask=row_of[listed] < 0))
        columns |= dict(zip(rows.column_names, rows.columns))
    if len(listed) > len(numbers[0]):
        columns[keys[0]] = numbering.ids().take(listed)
    return pa.table(columns, metadata={"id": keys[0]}), listed


def _number(
    table: Table, rows: pa.Table, key: str, endpoint_ids: pa.Array, numbering: Numbering
) -> np.ndarray:
    ids = table.ids(rows, key)
    numbers = numbering.number(HashedIds.of(ids))
    distinct = first_occurrences(numbers, np.zeros(numbering.count, bool))
    matches = int(np.count_nonzero(distinct < len(endpoint_ids)))
    # A column without a name may be row numbers, which match ids that count from 0 by chance.
    if len(ids) and len(endpoint_ids) and not (matches and key):
        for name, values in zip(rows.column_names, rows.columns):
            if name != key and _matches(values, endpoint_ids) >= max(matches, 1):
                raise InputError(
                    f"Column {key!r} of {table.name} does not seem to hold the edges' ids. "
                    f"Column {name!r} does: add --id {name!r}."
                )
        if not matches:
            raise InputError(
                f"No id in column {key!r} of {table.name} matches an edge. It has "
                f"{ids[0].as_py()!r} and the edges have {endpoint_ids[0].as_py()!r}; ids are text."
            )
    if len(distinct) < len(numbers):
        row = int(np.argmax(np.append(distinct, -1) != numbers[: len(distinct) + 1]))
        raise InputError(
            f"{table.at(row)}: id {ids[row].as_py()!r} is repeated. Keep one row for each node."
        )
    return numbers


def _matches(values: pa.ChunkedArray, endpoint_ids: pa.Array) -> int:
    """How many of the edges' ids a column holds, if it could be the ids at all."""
    try:
        if pc.count_distinct(texts := as_text(values)).as_py() < len(values):
            return 0
        return pc.sum(pc.is_in(endpoint_ids, texts), min_count=0).as_py()
    except pa.ArrowException:  # a list, say
        return 0
