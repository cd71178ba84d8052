"""Rows that a spreadsheet has beside its data: units under the header, and totals at the end."""

from __future__ import annotations

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.errors import InputError
from graphfill.io.tables.dialect import OF_TOTALS, TOTAL
from graphfill.io.tables.first_row import BLANK, words_over_numbers
from graphfill.io.tables.headers import Table, ids_in
from graphfill.io.tables.sheets import first_row

FEW = 4  # so few numbers may add up to the next by chance


def check_nodes(table: Table, rows: pa.Table, key: str, linked: pa.Array, na: list[str]) -> None:
    """`linked` are the ids in the edges. A row with one of those is never stray."""
    if not len(rows):
        return
    first, last = (ids_in(table.name, rows[at:][:1], key)[0].as_py() for at in (0, len(rows) - 1))
    if _is_word(first) and pc.index(linked, first).as_py() < 0:
        _check_no_units(table, [first], but=na)
    unlinked = _is_word(last) and pc.index(linked, last).as_py() < 0
    if unlinked and (_says_total(last) or any(map(_ends_in_its_sum, rows.columns))):
        raise InputError(f"{table.at(len(rows) - 1)}: {last!r} has no edge, and {OF_TOTALS}")


def check_first_edge(table: Table, columns: list[str]) -> None:
    """A row of units has no edge: each end is blank, or is a word above numbers."""
    if table.sheet.typed or not len(ends := table.sheet.head(table.header).select(columns)):
        return
    words = list(words_over_numbers(ends))
    if all(cell in words or BLANK.fullmatch(str(cell)) for cell in first_row(ends)):
        _check_no_units(table, first_row(ends), but=words)


def check_last_edge(table: Table, ids: pa.Array, ends: list[np.ndarray]) -> None:
    """`ends` are places in `ids`. Among ids that are words, `total` may well be one."""
    if (row := len(ends[0]) - 1) > 0:
        source, target = (ids[end[row]].as_py().strip() for end in ends)
        labelled = _says_total(source) and not (target and _is_word(ids[ends[0][0]].as_py()))
        if labelled or not (source or target):
            raise InputError(f"{table.at(row)}: it has no edge, and {OF_TOTALS}")


def _check_no_units(table: Table, ids: list[str], but: list[str]) -> None:
    """`ids` are the first row's. A dash there is what stands for no unit."""
    if table.header and not table.sheet.typed:
        words = words_over_numbers(table.sheet.head(header=True))
        units = [word for word in words if word.strip() not in but]
        if units := units or [cell for cell in ids if cell in ("-", "[-]")]:
            raise InputError(
                f"{table.at(0)}: it has {units[0]!r}, and looks like a row of units. Remove it."
            )


def _is_word(cell: str) -> bool:
    return not re.search(r"\d", cell)


def _says_total(cell: str) -> bool:
    return bool(TOTAL.fullmatch(cell.rstrip(": ")))


def _ends_in_its_sum(column: pa.ChunkedArray) -> bool:
    def number(cell: pa.Scalar) -> float:
        return float(str(cell.as_py() or 0).replace(",", "."))

    total, terms = 0.0, 0
    try:
        last = number(column[-1])
        for term in filter(None, map(number, column[:-1] if last > 0 else [])):
            total, terms = total + term, terms + 1
            if total > 2 * last:  # as it soon is after an ordinary row
                return False
    except ValueError:
        return False
    return terms > FEW and math.isclose(total, last, rel_tol=1e-6)
