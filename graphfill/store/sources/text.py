"""Delimited text, as people save it. Every cell is read as text.

DuckDB reads whatever depends on how quotes are escaped, and names the line of a bad row. Up to the
first such row Arrow splits the lines, in under half the time, which long edge lists need.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import infer_compression

from graphfill.errors import InputError
from graphfill.store.budget import Budget
from graphfill.store.location import Location
from graphfill.store.sources.dialect import (
    COMMENT,
    EMPTY,
    Dialect,
    connect,
    open_text,
    path_of,
    sniff,
    too_long,
)

if TYPE_CHECKING:
    import duckdb

UNDER_A_TITLE = "If the table has a title, remove the lines above the columns' names."
OF_TOTALS = "looks like a row of totals. Remove it."
TOTAL = re.compile(
    r"\W*((grand )?total(s|e|es)?|sum|summe|gesamt|totaal|合计|合計)\b", re.IGNORECASE
)
LINE_ENDS = {"\n": "\\n", "\r\n": "\\r\\n", "\r": None}  # each as DuckDB is told it
QUOTINGS = [('"', '"'), ('"', "\\")]  # quote and escape, of RFC 4180 and of Spark


def read_text(
    file: Location, separator: str | None, block: int, budget: Budget
) -> Iterator[pa.Table]:
    """`block` is both the size of a piece and the limit on a line."""
    if (dialect := sniff(file, separator, block)) is None:
        return
    text = _Text(file, dialect, block, budget)
    for piece in text.spaced_rows() if dialect.spaced else text.rows():
        if len(piece):
            yield piece.replace_schema_metadata({"separator": dialect.separator})


class _BadRow(Exception):
    """Its arguments are the line, counted from the table's first, its text, and DuckDB's cause."""


@dataclass(frozen=True)
class _Text:
    file: Location
    dialect: Dialect
    block: int
    budget: Budget

    def rows(self) -> Iterator[pa.Table]:
        dialect, done = self.dialect, 0
        doubtful = (b"\\", b"\r", b"\n") if dialect.quoted else (b'"',)
        try:
            for piece in self._by_arrow(dialect.separator, dialect.width):
                if any(mark in text for text in map(_bytes, piece.columns) for mark in doubtful):
                    break
                yield (piece := without_empty_rows(piece))
                done += len(piece)
            else:
                return
        except ValueError:  # a bad row, or a separator of several bytes
            pass
        for piece in map(without_empty_rows, self._by_duckdb()):
            yield piece[done:]
            done = max(done - len(piece), 0)

    def spaced_rows(self) -> Iterator[pa.Table]:
        width = self.dialect.width
        try:
            for piece in self._by_arrow("\x1f", 1):  # whole lines
                lines = pc.utf8_trim_whitespace(piece.column(0))
                cells = pc.utf8_split_whitespace(lines.filter(pc.not_equal(lines, "")))
                if pc.any(pc.not_equal(pc.list_value_length(cells), width)).as_py():
                    raise pa.ArrowInvalid("its rows differ in length")
                yield pa.table({str(at): pc.list_element(cells, at) for at in range(width)})
        except pa.ArrowInvalid:
            with self._opened() as stream:
                for number, line in enumerate(iter(partial(stream.readline, self.block), ""), 1):
                    if len(line) == self.block:
                        raise self._refusal(number, line, "Maximum line size") from None
                    if len(line.split()) not in (0, width):
                        raise self._refusal(number, line, f"Found: {len(line.split())}") from None
            raise

    def _by_arrow(self, separator: str, width: int) -> Iterator[pa.Table]:
        names = [str(position) for position in range(width)]
        with pyarrow.csv.open_csv(
            arrow_stream(self.file),
            pyarrow.csv.ReadOptions(
                block_size=self.block, skip_rows=self.dialect.skipped, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=self.dialect.quoted and '"',
                newlines_in_values=self.dialect.quoted,
                invalid_row_handler=lambda row: "skip" if EMPTY.fullmatch(row.text) else "error",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ) as batches:
            yield from map(pa.table, batches)

    def _by_duckdb(self) -> Iterator[pa.Table]:
        """In the first quoting that suits the whole file, whose last row may be the one to tell."""
        # Databases write tabs with no quoting at all, so that a cell may be `"Weird Al" Yankovic`.
        quotings = QUOTINGS + [("", "")] * (self.dialect.separator == "\t")
        failures = []
        with self._copied() as copy, connect(self.dialect.width) as connection:
            size = copy.tell()
            for (quote, escape), end in product(quotings, LINE_ENDS):
                # DuckDB drops the rest of a file that ends within quotes, and says nothing. In such
                # a file the quote in this extra row is an error, and in any other it is just text.
                separators = self.dialect.separator * (self.dialect.width - 1)
                copy.seek(size)
                copy.write(f'{end}x"x{separators}{end}'.encode())
                copy.truncate()
                read = partial(
                    connection.read_csv,
                    path_of(copy),
                    auto_detect=False,
                    header=False,
                    columns={str(at): "VARCHAR" for at in range(self.dialect.width)},
                    sep=self.dialect.separator,
                    quotechar=quote,
                    escapechar=escape,
                    lineterminator=LINE_ENDS[end],
                    max_line_size=self.block,
                    buffer_size=2 * self.block,
                    parallel=False,  # or it guesses where rows start, among cells of many lines
                )
                try:
                    rows, count = _checked(connection, read)
                except _BadRow as failure:
                    failures.append(failure.args)
                    continue
                step = max(count * self.block // size, 1)
                for batch in rows.limit(count - 1).to_arrow_reader(step):
                    yield pa.table([cells.fill_null("") for cells in batch], batch.column_names)
                return
        raise self._refusal(*max(failures, key=lambda failure: failure[0]))

    def _opened(self) -> IO[str]:
        """The file from its table's first line on."""
        stream = open_text(self.file)
        for _ in range(self.dialect.skipped):
            stream.readline()
        return stream

    def _copied(self) -> IO[bytes]:
        """The table as a plain local file, since DuckDB reads it more than once."""
        with self.budget.on_disk():
            copy = self.budget.scratch_file()
        with self._opened() as stream:
            while text := stream.read(self.block):
                with self.budget.on_disk():
                    copy.write(text.encode())
                    copy.flush()
        return copy

    def _refusal(self, line: int, text: str, cause: str) -> InputError:
        if "Maximum line size" in cause:
            cause = too_long(self.block)
        elif "unterminated quote" in cause or ("\n" in text.strip() and text.count('"') == 1):
            cause = "a quote is not closed, or is followed by more of its cell."
        elif found := re.search(r"Found: (\d+)", cause):
            # DuckDB stops counting at the first column too many.
            count = found[1] if int(found[1]) < self.dialect.width else "more"
            cause = f"expected {self.dialect.width} columns, and found {count}. "
            if TOTAL.match(text):
                cause += f"It {OF_TOTALS}"
            elif COMMENT.match(text):
                cause += "Comments may come only above the table."
            elif line <= 4:
                cause += f"{UNDER_A_TITLE} If the separator is unusual, add --separator."
        place = f", line {self.dialect.skipped + line}" if line else ""
        return InputError(f"{self.file}{place}: {cause.strip()}")


def _checked(
    connection: duckdb.DuckDBPyConnection, read: partial[duckdb.DuckDBPyRelation]
) -> tuple[duckdb.DuckDBPyRelation, int]:
    """The rows and their count, after a pass which shows that none but empty ones are left out."""
    import duckdb

    def count(**options: Any) -> int:
        return read(**options).aggregate("count(*), count(COLUMNS(*))").fetchall()[0][0]

    try:
        try:
            return read(), count()
        except duckdb.InvalidInputException as error:
            row = re.search(r"(?s)Line: (\d+)\nOriginal Line: (.*)\n(.+?)\n+Possible", str(error))
            if not row:
                raise
            if "Found" not in row[3] or not EMPTY.fullmatch(row[2]):
                raise _BadRow(int(row[1]), row[2], row[3]) from None
        # An empty row has too few or too many separators. See what else would be skipped with it.
        connection.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        rows = count(store_rejects=True)
    except duckdb.InvalidInputException:
        raise _BadRow(0, "", "its lines end in several ways. Save it with one kind.") from None
    skipped = (
        "SELECT line, csv_line, error_message FROM reject_errors ORDER BY line, column_idx DESC"
    )
    for line, text, cause in connection.execute(skipped).fetchall():
        if not EMPTY.fullmatch(text):
            raise _BadRow(line, text, cause)
    return read(ignore_errors=True), rows


def arrow_stream(file: Location) -> IO[bytes] | str:
    """Arrow reads a path by itself, without holding up Python."""
    return file.path if file.is_local and not infer_compression(file.name) else file.open("infer")


def _bytes(cells: pa.ChunkedArray) -> bytes:
    return bytes(cells.chunk(0).buffers()[2] or b"")


def without_empty_rows(table: pa.Table) -> pa.Table:
    first = table.column(0)
    if not len(table) or (
        pc.min(pc.binary_length(first)).as_py()
        and np.frombuffer(_bytes(first), np.uint8).min() > ord(" ")
    ):
        return table  # every row has something in its first cell
    filled = (pc.not_equal(pc.utf8_trim_whitespace(cells), "") for cells in table.columns)
    return table.filter(reduce(pc.or_, filled))
