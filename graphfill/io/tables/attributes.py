"""From the joined node table to the graph's attributes and its label."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import TableOptions
from graphfill.errors import InputError
from graphfill.features.types import column_type, infer_type
from graphfill.features.types.flags import merge_runs
from graphfill.features.types.labels import parse_label
from graphfill.features.types.source import SourceColumn
from graphfill.io.tables.cells import Dialect
from graphfill.io.tables.headers import find
from graphfill.runtime.arrow import all_match
from graphfill.runtime.budget import Budget
from graphfill.store.columns import Attribute

log = logging.getLogger("graphfill")
MAX_ATTRIBUTES = 2000
SEVERAL = 5  # fewer numbers may all have three decimals by chance
THOUSANDS = r"^\s*-?(\d{1,3}|[1-9]\d{0,2}(\.\d{3})+)\s*$"


def read_attributes(
    table: str, rows: pa.Table | None, nodes: int, options: TableOptions, budget: Budget
) -> tuple[list[Attribute], Attribute | None]:
    rows = pa.table({}) if rows is None else rows
    names, dialect = rows.column_names, Dialect.of(rows.schema)
    declared = {find(table, names, name, "--kind"): kind for name, kind in options.kinds.items()}
    label = find(table, names, options.label, "--label") if options.label else None
    skipped = {find(table, names, name, "--ignore") for name in options.ignore}
    skipped |= {label or "", (rows.schema.metadata or {}).get(b"id", b"").decode()}
    names = [name for name in names if name not in skipped]
    budget = budget.divided(len(names))

    def source_of(name: str) -> SourceColumn:
        return replace(dialect.source(name, rows[name], budget), declared=name in declared)

    def read(name: str) -> Attribute:
        source = source_of(name).padded(nodes)
        if name == label and not source.declared:
            with unreadable(name, "label"):
                return parse_label(source)
        if source.semicolons and not source.declared:
            _check_points(source, decimal_commas)
        found = column_type(declared[name]) if source.declared else infer_type(source)
        with unreadable(name, found.kind):
            attribute = found.parse(source)
        if found.discrete and dialect.has_two_blanks(name, rows[name]):
            log.warning(
                f"Column {name!r} has both empty cells and NULL, and both are taken for blanks. "
                "If NULL is a value there, add --na ''."
            )
        for notice in found.notices(attribute):
            log.warning(f"Column {name!r} {notice}")
        return attribute

    try:
        among_semicolons = set(dialect.semicolon_columns).intersection(names)
        decimal_commas = any(source_of(name).has_decimal_commas for name in among_semicolons)
        attributes = list(islice(merge_runs(map(read, names), declared), MAX_ATTRIBUTES + 1))
        labels = read(label) if label else None
    except InputError as error:
        raise InputError(f"{table}: {error}") from None
    if len(attributes) > MAX_ATTRIBUTES:
        raise InputError(
            f"{table} has more than {MAX_ATTRIBUTES:,} columns of attributes, which is the limit. "
            "Put numbers that belong together in one column of lists, or use --ignore."
        )
    return attributes, labels


@contextmanager
def unreadable(name: str, kind: str) -> Iterator[None]:
    """Turns a failure to parse a column into a message."""
    try:
        yield
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"Column {name!r} cannot be read as a {kind}: {error}. "
            "Mend the cell, or use --na, --kind or --ignore."
        ) from None


def _check_points(source: SourceColumn, decimal_commas: bool) -> None:
    """In a file of semicolons, 1.234 may be over a thousand. That is likely if the file has
    decimal commas, or if the column's other numbers have no point at all."""
    if not all_match(source.values, THOUSANDS):
        return
    known = source.values.drop_null()
    pointed = known.filter(pc.match_substring(known, "."))
    if (len(pointed) and decimal_commas) or SEVERAL <= len(pointed) < len(known):
        raise InputError(
            f"Column {source.name!r} holds {pointed[0].as_py()!r} in a file of semicolons. If the "
            "points mark thousands, remove them. If they are decimal, "
            f"add --kind '{source.name}=number'."
        )
