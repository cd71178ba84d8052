"""How a text file is laid out: where its table starts, and what separates the columns."""

from __future__ import annotations

import io
import re
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from itertools import dropwhile, islice
from typing import IO, TYPE_CHECKING

from graphfill.errors import InputError
from graphfill.store.location import Location

if TYPE_CHECKING:
    import duckdb

MAX_COLUMNS = 20_000
SAMPLE_LINES = 20
COLUMN_BYTES = 128 << 10  # the memory that DuckDB needs for each column, however few the rows
EMPTY = re.compile(r'[\s,;|"]*')
COMMENT = re.compile(r"[#%](\s|$)|%%")
SNIFF = """
    SELECT len(Columns) FROM sniff_csv(
        $path, delim = $separator, max_line_size = $limit, quote = '"', all_varchar = true,
        header = false, skip = 0, comment = '', null_padding = false, strict_mode = true
    )
"""


@dataclass(frozen=True)
class Dialect:
    skipped: int  # the comments and empty lines above the table
    separator: str
    width: int
    quoted: bool  # its first lines have quotes

    @property
    def spaced(self) -> bool:
        """Whether any run of spaces separates the columns, as in many published edge lists."""
        return self.separator == " " and not self.quoted


def sniff(file: Location, preferred: str | None, limit: int) -> Dialect | None:
    """The dialect of the file's first lines, or None if it has no rows. `limit` is on a line."""
    with open_text(file) as stream:
        lines = enumerate(iter(partial(stream.readline, limit), ""))
        rows = ((at, line) for at, line in lines if not EMPTY.fullmatch(line))
        first = list(islice(dropwhile(lambda row: COMMENT.match(row[1]), rows), SAMPLE_LINES))
    if not first:
        return None
    skipped, line = first[0]
    if len(line) == limit:
        raise InputError(f"{file}, line {skipped + 1}: {too_long(limit)}")
    if "\0" in line:  # UTF-16 without its mark
        raise UnicodeError
    texts = [text.rstrip("\r\n") + "\n" for _, text in first]

    # DuckDB prefers the separator that gives most columns, and so would split `7;0,5` or `7,a|b|c`
    # within a value. Ask it about one at a time, starting with what is least likely in a value.
    usual = ["\t", *sorted(",;", key=line.find), "|"]
    separators = [mark for mark in usual if mark in line] or [" "] * (" " in line.strip())
    if preferred and preferred in line:
        separators = [preferred]
    for separator in separators:
        if '"' not in line and separator != " ":
            check_width(file, line.count(separator) + 1)
        for sample in ("".join(texts), texts[0]):  # the first row alone, if a later one is bad
            if separator == " " and '"' not in sample:
                return Dialect(skipped, " ", len(line.split()), False)
            if (width := _width(sample, separator, limit)) > 1:
                return Dialect(skipped, separator, width, '"' in sample)
    return Dialect(skipped, ",", 1, False)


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

    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            "memory_limit": f"{(256 << 20) + width * COLUMN_BYTES}B",
            "threads": 1,
            "arrow_large_buffer_size": True,
        }
    )


def path_of(file: IO[bytes]) -> str:
    """DuckDB gets only files that are already open, so it never takes a name for a glob or URL."""
    file.seek(0)
    return f"/dev/fd/{file.fileno()}"


def open_text(file: Location) -> IO[str]:
    return io.TextIOWrapper(file.open("infer"), "utf-8-sig", newline="")


def too_long(limit: int) -> str:
    return f"a line, or a quote that is not closed, is longer than the limit of {limit >> 20} MiB."


def check_width(table: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{table} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put a long vector or a set in one column of lists."
        )
