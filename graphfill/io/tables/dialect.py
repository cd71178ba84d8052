"""How a text file is laid out: where its table starts, and what separates the columns."""

from __future__ import annotations

import io
import re
import tempfile
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import dropwhile, islice
from typing import IO, TYPE_CHECKING

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location

if TYPE_CHECKING:
    import duckdb

MAX_COLUMNS = 20_000
SAMPLE_LINES = 20
TITLE_LINES = 4
COLUMN_BYTES = 128 << 10  # the memory that DuckDB needs for each column, however few the rows
EMPTY = re.compile(r'[\s,;|"]*')
COMMENT = re.compile(r"[#%](\s|$)|%%|sep=.\s*$")  # the last is a hint to Excel
TOTAL = re.compile(r"\W*((grand )?total(s|e|es)?|sum|summe|gesamt|totaal|合计|合計)\b", re.I)
OF_TOTALS = "looks like a row of totals. Remove it."
UNDER_A_TITLE = "If the table has a title, remove the lines above the columns' names."
SNIFF = """
    SELECT len(Columns) FROM sniff_csv(
        $path, delim = $separator, max_line_size = $limit, quote = '"', all_varchar = true,
        header = false, skip = 0, comment = '', null_padding = false, strict_mode = true
    )
"""


@dataclass(frozen=True)
class TextFile:
    """A file with its dialect. Its errors take lines that count from the table's first, as 1."""

    file: Location
    limit: int  # on the bytes of a line
    skipped: int = 0  # the comments and empty lines above the table
    separator: str = ","
    width: int = 1
    quoted: bool = False  # its first lines have quotes

    @property
    def spaced(self) -> bool:
        """Whether any run of spaces separates the columns, as in many published edge lists."""
        return self.separator == " " and not self.quoted

    def open(self) -> IO[str]:
        """From the table's first line on."""
        stream = io.TextIOWrapper(self.file.open("infer"), "utf-8-sig", newline="")
        for _ in range(self.skipped):
            stream.readline()
        return stream

    def refusal(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.file}, line {self.skipped + line}: {cause}")

    def too_long(self, line: int) -> InputError:
        return self.refusal(
            line,
            "a line, or a quote that is not closed, "
            f"is longer than the limit of {self.limit >> 20} MiB.",
        )

    def uneven(self, line: int, row: str, found: int) -> InputError:
        count = found if found < self.width else "more"  # DuckDB stops at the first too many
        cause = f"expected {self.width} columns, and found {count}."
        if TOTAL.match(row):
            cause += f" It {OF_TOTALS}"
        elif COMMENT.match(row):
            cause += " Comments may come only above the table."
        elif line <= TITLE_LINES:
            cause += f" {UNDER_A_TITLE} If the separator is unusual, add --separator."
        return self.refusal(line, cause)


def sniff(file: Location, preferred: str | None, limit: int) -> TextFile | None:
    """From the file's first lines. It is None if there are no rows."""
    with TextFile(file, limit).open() as stream:
        lines = enumerate(iter(partial(stream.readline, limit), ""))
        rows = ((at, line) for at, line in lines if not EMPTY.fullmatch(line))
        first = list(islice(dropwhile(lambda row: COMMENT.match(row[1]), rows), SAMPLE_LINES))
    if not first:
        return None
    skipped, line = first[0]
    text = TextFile(file, limit, skipped)
    if len(line) == limit:
        raise text.too_long(1)
    if "\0" in line:  # UTF-16 without its mark
        raise UnicodeError
    sampled = [row.rstrip("\r\n") + "\n" for _, row in first]

    # DuckDB prefers the separator that gives most columns, and so would split `7;0,5` or `7,a|b|c`
    # within a value. Ask it about one at a time, starting with what is least likely in a value.
    usual = ["\t", *sorted(",;", key=line.find), "|"]
    separators = [mark for mark in usual if mark in line] or [" "] * (" " in line.strip())
    if preferred and preferred in line:
        separators = [preferred]
    for separator in separators:
        if '"' not in line and separator != " ":
            check_width(file, line.count(separator) + 1)
        for sample in ("".join(sampled), sampled[0]):  # the first row alone, if a later one is bad
            if separator == " " and '"' not in sample:
                return replace(text, separator=" ", width=len(line.split()))
            if (width := _width(sample, separator, limit)) > 1:
                return replace(text, separator=separator, width=width, quoted='"' in sample)
    return text


def _width(sample: str, separator: str, limit: int) -> int:
    """The columns into which a separator splits every row, or 0 if the rows would differ."""
    import duckdb

    with tempfile.TemporaryFile() as file, _sniffer().cursor() as cursor:
        file.write(sample.encode())
        arguments = {"path": path_of(file), "separator": separator, "limit": limit}
        try:
            return cursor.execute(SNIFF, arguments).fetchall()[0][0]
        except duckdb.InvalidInputException:
            return 0
        except duckdb.OutOfMemoryException:
            raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns.") from None


@cache
def _sniffer() -> duckdb.DuckDBPyConnection:
    return connect(MAX_COLUMNS)


def connect(width: int) -> duckdb.DuckDBPyConnection:
    """A DuckDB that loads no extension, writes no file, and has memory only to stream rows."""
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            "memory_limit": f"{(256 << 20) + width * COLUMN_BYTES}B",
            "threads": 1,
            "arrow_large_buffer_size": True,
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def path_of(file: IO[bytes]) -> str:
    """DuckDB gets only files that are already open, so it never takes a name for a glob or URL."""
    file.seek(0)
    return f"/dev/fd/{file.fileno()}"


def check_width(table: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{table} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put a long vector or a set in one column of lists."
        )
