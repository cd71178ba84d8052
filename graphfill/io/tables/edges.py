"""The edge table as pairs of numbers. It is read once, and never whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.config import TableOptions
from graphfill.errors import InputError
from graphfill.io.tables.headers import Table, find, first_blank, ids_in
from graphfill.io.tables.stray_rows import check_first_edge, check_last_edge
from graphfill.runtime.arrow import as_text, is_text
from graphfill.runtime.budget import Spill
from graphfill.runtime.maps import discard
from graphfill.runtime.pool import Pool
from graphfill.runtime.progress import begin_stage
from graphfill.store.csr import EdgeChunk
from graphfill.store.numbering import HashedIds, Numbering, first_occurrences

CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Edges:
    table: Table
    columns: list[str]  # of the sources and of the targets
    ends: list[np.ndarray]  # [rows] int32 each: their ids' numbers
    values: np.ndarray | None  # [rows, 2]: weights and times, if either or the direction counts

    @classmethod
    def read(cls, table: Table, options: TableOptions, numbering: Numbering, pool: Pool) -> Edges:
        flags = "--source", "--target"
        columns = [find(table.name, table.names, *pair) for pair in zip(table.keys, flags)]
        if columns[0] == columns[1]:
            raise InputError(f"--source and --target both name column {columns[0]!r}.")
        given = {"--weight": options.weight, "--time": options.time}
        value_columns = [
            name and find(table.name, table.names, name, flag) for flag, name in given.items()
        ]
        value_columns *= any(value_columns) or options.directed
        check_first_edge(table, columns)
        *spills, values = (Spill(pool.budget) for _ in range(3))
        read = partial(_read, table.name, columns, value_columns, table.sheet.semicolons)
        advance = begin_stage("reading edges", table.sheet.rows)
        for *hashed, chunk in table.sheet.stream(table.header, read, pool):
            if len(bad := np.argwhere(~np.isfinite(chunk) | (chunk < [0, -np.inf]))):
                row, index = bad[0]
                needed = ("a weight of 0 or more", "a time")[index]
                where = table.at(spills[0].size // 4 + row)
                raise InputError(f"{where}: column {value_columns[index]!r} needs {needed}.")
            values.append(chunk)
            for spill, ids in zip(spills, hashed):
                spill.append(numbers := numbering.number(ids))
            advance(len(numbers))
        ends = [spill.array(np.int32) for spill in spills]

        check_last_edge(table, numbering.ids(), ends)
        if (blank := first_blank(numbering.ids())) >= 0:
            column, numbers = next(pair for pair in zip(columns, ends) if blank in pair[1])
            raise table.blank(int(np.argmax(numbers == blank)), column)
        return cls(
            table, columns, ends, values.array(np.float64).reshape(-1, 2) if value_columns else None
        )

    def pairs(self, stable_ids: np.ndarray) -> Iterator[EdgeChunk]:
        """This uses the edges up: their scratch files are freed as they are read."""
        for number, chunk in enumerate(self.chunks()):
            rows = slice(number * CHUNK_ROWS, (number + 1) * CHUNK_ROWS)
            values = None if self.values is None else self.values[rows]
            yield EdgeChunk(np.stack([stable_ids.take(numbers) for numbers in chunk]), values)
            for end in self.ends:
                discard(end[: rows.stop])

    def chunks(self) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(self.ends[0]), CHUNK_ROWS):
            yield [numbers[start : start + CHUNK_ROWS] for numbers in self.ends]

    def nodes(self, count: int) -> list[np.ndarray]:
        """The distinct sources and the distinct targets, each in order of first occurrence."""
        seen = np.zeros((2, count), bool)
        nothing = [np.empty(0, np.int32)] * 2
        new = [list(map(first_occurrences, chunk, seen)) for chunk in self.chunks()]
        return [np.concatenate(end) for end in zip(nothing, *new)]

    def check_spelling(self, ids: pa.Array, nodes: list[np.ndarray], listed: np.ndarray) -> None:
        """Refuse an end whose ids would meet the others' but for padding or a float's `.0`."""
        for column, end, other in zip(self.columns, nodes, nodes[::-1]):
            elsewhere = np.zeros(len(ids), bool)
            elsewhere[other] = elsewhere[listed] = True
            if elsewhere[end].any():
                continue
            spelled = ids.take(end)
            plain = pc.replace_substring_regex(
                pc.utf8_trim_whitespace(spelled), r"^(\d+)\.0$", r"\1"
            )
            if (row := pc.index(pc.is_in(plain, ids.filter(elsewhere)), True).as_py()) >= 0:
                raise InputError(
                    f"Column {column!r} of {self.table.name} has {spelled[row].as_py()!r} where "
                    f"other ids have {plain[row].as_py()!r}. Ids are text: spell them alike."
                )


def _read(
    table: str,
    columns: list[str],
    value_columns: list[str | None],
    semicolons: bool,
    rows: pa.Table,
) -> list[Any]:
    """Both ends, and [rows, 2] values or none."""
    values = np.ones((len(rows) if value_columns else 0, 2))
    for index, (name, dated) in enumerate(zip(value_columns, (False, True))):
        if name:
            try:
                values[:, index] = _numbers(rows[name], dated, semicolons).to_numpy()
            except pa.ArrowException as error:
                wanted = "times, which are numbers or dates like 2024-06-13" if dated else "weights"
                raise InputError(
                    f"Column {name!r} of {table} cannot be read as {wanted}: {error}"
                ) from None
    return [*(HashedIds.of(ids_in(table, rows, column)) for column in columns), values]


def _numbers(values: pa.ChunkedArray, dated: bool, semicolons: bool) -> pa.ChunkedArray:
    """Blanks are null. A date is its microseconds since 1970, in UTC unless it has a zone."""
    if is_text(values.type):
        values = pc.utf8_trim_whitespace(as_text(values))
        values = pc.if_else(pc.equal(values, ""), None, values)
        # Beside decimal commas a point may group thousands, so a mix of the two is refused.
        if semicolons and not pc.any(pc.match_substring(values, ".")).as_py():
            values = pc.replace_substring(values, ",", ".")
        if dated and pc.any(pc.match_substring_regex(values, r"^\d{4}-\d\d-")).as_py():
            zoned = pc.any(pc.match_substring_regex(values, r":.*(Z|[-+]\d\d(:?\d\d)?)$")).as_py()
            values = values.cast(pa.timestamp("ns", "UTC" if zoned else None))
    if dated and pa.types.is_temporal(values.type):
        microseconds = pa.timestamp("us", getattr(values.type, "tz", None))
        values = values.cast(microseconds, safe=False).cast(pa.int64())
    return values.cast(pa.float64(), safe=False)
