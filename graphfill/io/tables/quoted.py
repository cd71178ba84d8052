"""Text as DuckDB reads it: in the first quoting that suits the whole file, with no row left out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from graphfill.io.tables.dialect import EMPTY, TextFile, connect, path_of
from graphfill.runtime.budget import Budget

if TYPE_CHECKING:
    import duckdb

QUOTINGS = [('"', '"'), ('"', "\\")]  # quote and escape, of RFC 4180 and of Spark
UNQUOTED = "", ""  # as databases write tabs, so that a cell may be `"Weird Al" Yankovic`
LINE_ENDS: dict[str, Any] = {"\n": "\\n", "\r\n": "\\r\\n", "\r": None}  # in DuckDB's words
ERROR = re.compile(r"Line: (\d+)\nOriginal Line: (.*)\n(.+?)\n+Possible", re.DOTALL)
SKIPPED = "SELECT line, csv_line, error_message FROM reject_errors ORDER BY line, column_idx DESC"


class _BadRow(Exception):
    def __init__(self, line: int, text: str, cause: str) -> None:
        self.line, self.text, self.cause = line, text, cause

    @property
    def unclosed(self) -> bool:
        """Whether its first line opens a quote, and later lines were taken into the cell."""
        first, _, rest = self.text.strip().partition("\n")
        return first.count('"') % 2 == 1 and bool(rest)


def read_quoted(text: TextFile, budget: Budget) -> Iterator[pa.Table]:
    failures: list[_BadRow] = []
    quotings = [*QUOTINGS, UNQUOTED] if text.separator == "\t" else QUOTINGS
    with _copy(text, budget) as copy, connect(text.width) as connection:
        size = copy.tell()
        for (quote, escape), end in product(quotings, _line_ends(text)):
            if not quote and any(failure.unclosed for failure in failures):
                break
            # DuckDB drops the rest of a file that ends within quotes, and says nothing. In such a
            # file the quote in this extra row is an error, and in any other it is just text.
            copy.seek(size)
            copy.write(f'{end}x"x{text.separator * (text.width - 1)}{end}'.encode())
            copy.truncate()
            read = partial(
                connection.read_csv,
                path_of(copy),
                auto_detect=False,
                header=False,
                columns={str(at): "VARCHAR" for at in range(text.width)},
                sep=text.separator,
                quotechar=quote,
                escapechar=escape,
                lineterminator=LINE_ENDS[end],
                max_line_size=text.limit,
                buffer_size=2 * text.limit,
                parallel=False,  # or it guesses where rows start, among cells of many lines
            )
            try:
                rows, count = _checked(connection, read)
            except _BadRow as failure:
                failures.append(failure)
                continue
            for batch in rows.limit(count - 1).to_arrow_reader(max(count * text.limit // size, 1)):
                yield pa.table([cells.fill_null("") for cells in batch], batch.column_names)
            return
    bad = max(failures, key=lambda failure: failure.line)  # the likeliest quoting gets furthest
    if "Maximum line size" in bad.cause:
        raise text.too_long(bad.line)
    if "unterminated quote" in bad.cause or (bad.unclosed and bad.text.count('"') == 1):
        raise text.refusal(bad.line, "a quote is not closed, or is followed by more of its cell.")
    if found := re.search(r"Found: (\d+)", bad.cause):
        raise text.uneven(bad.line, bad.text, int(found[1]))
    raise ValueError(bad.cause)


def _line_ends(text: TextFile) -> list[str]:
    """The first line's, unless that may be within a cell. A wrong one costs DuckDB much memory."""
    with text.open() as stream:
        line = stream.readline()
    return list(LINE_ENDS) if line.count('"') % 2 else [line[len(line.rstrip("\r\n")) :] or "\n"]


def _copy(text: TextFile, budget: Budget) -> IO[bytes]:
    """The table as a plain local file, since DuckDB reads it more than once."""
    with budget.on_disk():
        copy = budget.scratch_file()
    with text.open() as stream:
        while block := stream.read(text.limit):
            with budget.on_disk():
                copy.write(block.encode())
                copy.flush()
    return copy


def _checked(
    connection: duckdb.DuckDBPyConnection, read: partial[duckdb.DuckDBPyRelation]
) -> tuple[duckdb.DuckDBPyRelation, int]:
    """The rows and their count, after a pass which shows that none but empty ones are left out."""
    import duckdb

    def count(**options: Any) -> int:
        try:
            return read(**options).aggregate("count(*), count(COLUMNS(*))").fetchall()[0][0]
        except duckdb.Error as error:
            if row := ERROR.search(str(error)):
                raise _BadRow(int(row[1]), row[2], row[3]) from None
            if "invalid state" in str(error):
                raise _BadRow(0, "", "its lines end in several ways. Keep to one.") from None
            raise _BadRow(0, "", str(error).partition("\n")[0]) from None

    try:
        return read(), count()
    except _BadRow as row:
        if "Found" not in row.cause or not EMPTY.fullmatch(row.text):
            raise
    # An empty row has too few or too many separators. See what else would be skipped with it.
    connection.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    rows = count(store_rejects=True)
    for line, text, cause in connection.execute(SKIPPED).fetchall():
        if not EMPTY.fullmatch(text):
            raise _BadRow(line, text, cause)
    return read(ignore_errors=True), rows
