"""From the joined node table to the graph's attributes and its label."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, islice

import pyarrow as pa

from graphfill.config import TableOptions
from graphfill.errors import InputError
from graphfill.store.budget import Budget
from graphfill.store.columns import Attribute
from graphfill.store.sources import kinds
from graphfill.store.sources.headers import find

MAX_ATTRIBUTES = 2000
FLAG_RUN = 8  # this many 0/1 columns side by side are one set


def read_attributes(
    table: str, rows: pa.Table | None, nodes: int, options: TableOptions, budget: Budget
) -> tuple[list[Attribute], Attribute | None]:
    rows = pa.table({}) if rows is None else rows
    names = rows.column_names
    declared = {find(table, names, name, "--kind"): kind for name, kind in options.kinds.items()}
    label = find(table, names, options.label, "--label") if options.label else None
    skipped = {find(table, names, name, "--ignore") for name in options.ignore}
    skipped |= {label or "", (rows.schema.metadata or {}).get(b"id", b"").decode()}

    def read(name: str) -> Attribute:
        try:
            values = kinds.padded(kinds.clean(name, rows[name], declared.get(name), options), nodes)
            if name == label and name not in declared:
                return kinds.to_label(name, values, budget)
            kind = declared.get(name) or kinds.infer_kind(name, values)
            return kinds.to_attribute(name, values, kind, budget)
        except InputError as error:
            raise InputError(f"{table}: {error}") from None

    merged = _merge_flags((read(name) for name in names if name not in skipped), set(declared))
    if len(attributes := list(islice(merged, MAX_ATTRIBUTES + 1))) > MAX_ATTRIBUTES:
        raise InputError(
            f"{table} has more than {MAX_ATTRIBUTES:,} columns of attributes, which is the limit. "
            "Put numbers that belong together in one column of lists, or use --ignore."
        )
    return attributes, read(label) if label else None


def _merge_flags(attributes: Iterator[Attribute], declared: set[str]) -> Iterator[Attribute]:
    def pattern(attribute: Attribute) -> bytes | None:
        """Flags merge only if they are blank together, so that no blank turns into a 0."""
        if attribute.column.name not in declared and kinds.is_flag(attribute):
            return attribute.cells.known.tobytes()
        return None

    for blanks, group in groupby(attributes, pattern):
        run = list(group)
        yield from [kinds.merge_flags(run)] if blanks and len(run) >= FLAG_RUN else run
