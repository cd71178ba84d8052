"""Delimited text, as people save it. Every cell is read as text.

DuckDB reads whatever depends on how quotes are escaped, and names the line of a bad row. Up to the
first such row Arrow splits the lines, in under half the time, which long edge lists need.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from itertools import batched
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import infer_compression

from graphfill.io.tables.dialect import EMPTY, TextFile, sniff
from graphfill.io.tables.quoted import read_quoted
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location

BLOCK_BYTES = 2 << 20  # Arrow reads 32 blocks ahead, whatever the budget
COLUMN_BYTES = 1 << 10  # in a block, or Arrow's work for each column would outweigh the parsing


def read_text(
    file: Location, separator: str | None, block: int, budget: Budget
) -> Iterator[pa.Table]:
    """`block` is both the size of a piece and the limit on a line."""
    if text := sniff(file, separator, block):
        for piece in filter(len, _spaced_rows(text) if text.spaced else _rows(text, budget)):
            yield piece.replace_schema_metadata({"separator": text.separator})


def _rows(text: TextFile, budget: Budget) -> Iterator[pa.Table]:
    doubtful = (b"\\", b"\r", b"\n") if text.quoted else (b'"',)
    done, block = 0, min(max(BLOCK_BYTES, text.width * COLUMN_BYTES), text.limit)
    try:
        for piece in _split(text, text.separator, text.width, block):
            if any(mark in cells for cells in map(bytes_of, piece.columns) for mark in doubtful):
                break
            yield (piece := without_empty_rows(piece))
            done += len(piece)
        else:
            return
    except ValueError:  # a bad or very long row, or a separator of several bytes
        pass
    for piece in map(without_empty_rows, read_quoted(text, budget)):
        yield piece[done:]
        done = max(done - len(piece), 0)


def _spaced_rows(text: TextFile) -> Iterator[pa.Table]:
    try:
        for piece in _split(text, "\x1f", 1, text.limit):  # whole lines
            lines = pc.utf8_trim_whitespace(piece.column(0))
            cells = pc.utf8_split_whitespace(lines.filter(pc.not_equal(lines, "")))
            if pc.any(pc.not_equal(pc.list_value_length(cells), text.width)).as_py():
                raise pa.ArrowInvalid("its rows differ in length")
            yield pa.table({str(at): pc.list_element(cells, at) for at in range(text.width)})
    except pa.ArrowInvalid:
        with text.open() as stream:
            for number, line in enumerate(iter(partial(stream.readline, text.limit), ""), 1):
                if len(line) == text.limit:
                    raise text.too_long(number) from None
                if len(line.split()) not in (0, text.width):
                    raise text.uneven(number, line, len(line.split())) from None
        raise


def _split(text: TextFile, separator: str, width: int, block: int) -> Iterator[pa.Table]:
    """Pieces of about `text.limit` bytes. A row that is longer than `block` may raise an error."""
    names = [str(position) for position in range(width)]
    with pyarrow.csv.open_csv(
        arrow_stream(text.file),
        pyarrow.csv.ReadOptions(block_size=block, skip_rows=text.skipped, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=text.quoted and '"',
            newlines_in_values=text.quoted,
            invalid_row_handler=lambda row: "skip" if EMPTY.fullmatch(row.text) else "error",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ) as batches:
        for group in batched(batches, text.limit // block):
            yield pa.Table.from_batches(group).combine_chunks()


def arrow_stream(file: Location) -> IO[bytes] | str:
    """Arrow reads a path by itself, without holding up Python."""
    return file.path if file.is_local and not infer_compression(file.name) else file.open("infer")


def bytes_of(cells: pa.ChunkedArray) -> bytes:
    """The text of all the cells, end to end, which is far quicker to search than each cell."""
    return b"".join(chunk.buffers()[2] or b"" for chunk in cells.chunks)


def without_empty_rows(table: pa.Table) -> pa.Table:
    first = table.column(0)
    if not len(table) or (
        pc.min(pc.binary_length(first)).as_py()
        and np.frombuffer(bytes_of(first), np.uint8).min() > ord(" ")
    ):
        return table  # every row has something in its first cell
    filled = (pc.not_equal(pc.utf8_trim_whitespace(cells), "") for cells in table.columns)
    return table.filter(reduce(pc.or_, filled))
