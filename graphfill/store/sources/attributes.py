"""From the joined node table to the graph's attributes and its label."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, islice

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import TableOptions
from graphfill.errors import InputError
from graphfill.store.budget import Budget
from graphfill.store.columns import Attribute
from graphfill.store.sources import kinds
from graphfill.store.sources.cells import Dialect, has_decimal_commas, parse, without_blanks
from graphfill.store.sources.doubts import warn_of_doubts
from graphfill.store.sources.headers import find

MAX_ATTRIBUTES = 2000
FLAG_RUN = 8  # this many 0/1 columns side by side are one set
THOUSANDS = r"^\s*-?(\d{1,3}|[1-9]\d{0,2}(\.\d{3})+)\s*$"


def read_attributes(
    table: str, rows: pa.Table | None, nodes: int, options: TableOptions, budget: Budget
) -> tuple[list[Attribute], Attribute | None]:
    rows = pa.table({}) if rows is None else rows
    names = rows.column_names
    declared = {find(table, names, name, "--kind"): kind for name, kind in options.kinds.items()}
    label = find(table, names, options.label, "--label") if options.label else None
    skipped = {find(table, names, name, "--ignore") for name in options.ignore}
    skipped |= {label or "", (rows.schema.metadata or {}).get(b"id", b"").decode()}

    dialect = Dialect.of(rows.schema)
    commas = {
        name
        for name in set(dialect.semicolon_columns).intersection(names) - skipped
        if has_decimal_commas(name, without_blanks(name, rows[name], dialect), dialect)
    }
    for field in rows.schema:
        if pa.types.is_dictionary(field.type) and field.name != label:
            listed = options.list_separator and _holds(rows[field.name], options.list_separator)
            declared.setdefault(field.name, None if listed else "category")

    def read(name: str) -> Attribute:
        try:
            kind = declared.get(name)
            values = kinds.padded(parse(name, rows[name], kind, dialect), nodes)
            if name == label and kind is None:
                return kinds.to_label(name, values, budget)
            if kind is None and name in commas:
                kind = "number"
            if kind is None and commas and name in dialect.semicolon_columns:
                _check_points(name, values)
            attribute = kinds.to_attribute(
                name, values, kind or kinds.infer_kind(name, values), budget
            )
            warn_of_doubts(attribute)
            return attribute
        except InputError as error:
            raise InputError(f"{table}: {error}") from None

    merged = _merge_flags((read(name) for name in names if name not in skipped), set(declared))
    if len(attributes := list(islice(merged, MAX_ATTRIBUTES + 1))) > MAX_ATTRIBUTES:
        raise InputError(
            f"{table} has more than {MAX_ATTRIBUTES:,} columns of attributes, which is the limit. "
            "Put numbers that belong together in one column of lists, or use --ignore."
        )
    return attributes, read(label) if label else None


def _holds(cells: pa.ChunkedArray, text: str) -> bool:
    return bool(pc.any(pc.match_substring(kinds.as_text(cells), text)).as_py())


def _check_points(name: str, values: pa.Array) -> None:
    """Beside decimal commas, 1.234 may be over a thousand."""
    if kinds.is_text(values.type) and pc.all(pc.match_substring_regex(values, THOUSANDS)).as_py():
        for example in values.filter(pc.match_substring(values, "."))[:1].to_pylist():
            raise InputError(
                f"Column {name!r} holds {example!r} in a file with decimal commas. If the points "
                f"mark thousands, remove them. If they are decimal, add --kind '{name}=number'."
            )


def _merge_flags(attributes: Iterator[Attribute], declared: set[str]) -> Iterator[Attribute]:
    def pattern(attribute: Attribute) -> bytes | None:
        """Flags merge only if they are blank together, so that no blank turns into a 0."""
        if attribute.column.name not in declared and kinds.is_flag(attribute):
            return attribute.cells.known.tobytes()
        return None

    for blanks, group in groupby(attributes, pattern):
        run = list(group)
        yield from [kinds.merge_flags(run)] if blanks and len(run) >= FLAG_RUN else run
