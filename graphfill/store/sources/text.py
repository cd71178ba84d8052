"""Delimited text, as people save it. Every cell is read as text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import infer_compression

from graphfill.errors import InputError
from graphfill.store.location import Location

SEPARATORS = "\t,;| "
MAX_COLUMNS = 20_000
EMPTY = re.compile(r'[\s,;|"]*')
COMMENT = re.compile(r"[#%](\s|$)|%%")
UNDER_A_TITLE = "If the table has a title, remove the lines above the columns' names."


@dataclass(frozen=True)
class _Form:
    skipped: int  # lines before the table
    separator: str
    width: int
    padded: bool  # columns are set apart by any number of spaces
    titled: bool  # the first line is unlike the two after it


def read_text(file: Location, block: int) -> Iterator[pa.Table]:
    """`block` is both the size of a piece and the limit on a line."""
    if (form := _form(file, block)) is None:
        return
    checked = False
    try:
        for table in _parse(file, form, block, threads=True):
            if not checked and any(ord("\n") in _text(cells) for cells in table.columns):
                checked = _check_quotes(file, form)
            yield _split(file, table, form.width) if form.padded else _without_empty_rows(table)
    except pa.ArrowInvalid:
        try:
            for _ in _parse(file, form, block, threads=False):
                pass  # on one thread, Arrow's message names the row
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise _too_long(file, block) from None
            if "invalid UTF8" in str(error):
                raise UnicodeError from None
            raise ValueError(f"{str(error)[:300]}. {UNDER_A_TITLE * form.titled}".strip()) from None
        raise


def _form(file: Location, limit: int) -> _Form | None:
    with io.TextIOWrapper(file.open("infer"), "utf-8-sig") as stream:
        lines = enumerate(iter(partial(stream.readline, limit), ""))
        rows = ((at, line) for at, line in lines if not EMPTY.fullmatch(line))
        first = list(islice(((at, line) for at, line in rows if not COMMENT.match(line)), 3))
    if not first:
        return None
    skipped, line = first[0]
    bare = [re.sub(r'"[^"]*"', "", line).strip(" \n") for _, line in first]
    if len(line) == limit:
        raise _too_long(file, limit)
    if "\0" in line:  # UTF-16 without its mark
        raise UnicodeError
    separators = [next((mark for mark in SEPARATORS if mark in line), ",") for line in bare]
    padded = separators[0] == " " and not any('"' in line for _, line in first)
    width = len(line.split()) if padded else bare[0].count(separators[0]) + 1
    if separators[0] == " " and not padded:
        width = len(next(csv.reader([line], delimiter=" ")))
    check_width(file, width)
    shapes = [
        (mark, len(line.split(mark if mark != " " else None)))
        for mark, line in zip(separators, bare)
    ]
    titled = len(set(shapes[1:])) == 1 and shapes[0] != shapes[1]
    return _Form(skipped, separators[0], width, padded, titled)


def check_width(table: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{table} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put a long vector or a set in one column of lists."
        )


def _too_long(file: Location, limit: int) -> InputError:
    return InputError(
        f"{file} has a line, or a quote that is not closed, "
        f"longer than the limit of {limit >> 20} MiB."
    )


def _parse(file: Location, form: _Form, block: int, threads: bool) -> Iterator[pa.Table]:
    """Padded lines come whole, as one column."""
    names = [str(position) for position in range(1 if form.padded else form.width)]

    def uneven(row: Any) -> str:
        return "skip" if EMPTY.fullmatch(row.text) else "error"

    with pyarrow.csv.open_csv(
        arrow_stream(file),
        pyarrow.csv.ReadOptions(
            use_threads=threads, block_size=block, skip_rows=form.skipped, column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter="\x1f" if form.padded else form.separator,
            newlines_in_values=True,
            invalid_row_handler=uneven,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ) as batches:
        yield from map(pa.table, batches)


def arrow_stream(file: Location) -> IO[bytes] | str:
    """Arrow reads a path by itself, without holding up Python."""
    return file.path if file.is_local and not infer_compression(file.name) else file.open("infer")


def _split(file: Location, lines: pa.Table, width: int) -> pa.Table:
    trimmed = pc.utf8_trim_whitespace(lines.column(0))
    cells = pc.utf8_split_whitespace(trimmed.filter(pc.not_equal(trimmed, "")))
    if pc.any(pc.not_equal(pc.list_value_length(cells), width)).as_py():
        with io.TextIOWrapper(file.open("infer"), "utf-8-sig") as stream:
            rows = (
                (n, len(line.split()))
                for n, line in enumerate(stream, 1)
                if not COMMENT.match(line)
            )
            number, found = next((row for row in rows if row[1] not in (0, width)), ("?", "other"))
        raise InputError(
            f"{file}, line {number}: expected {width} columns, and found {found}. {UNDER_A_TITLE}"
        )
    return pa.table({str(place): pc.list_element(cells, place) for place in range(width)})


def _text(cells: pa.ChunkedArray) -> np.ndarray:
    return np.frombuffer(cells.chunk(0).buffers()[2] or b"", np.uint8)


def _without_empty_rows(table: pa.Table) -> pa.Table:
    first = table.column(0)
    if not len(table):
        return table
    if pc.min(pc.binary_length(first)).as_py() and _text(first).min() > ord(" "):
        return table  # every row has something in its first cell
    filled = (pc.not_equal(pc.utf8_trim_whitespace(cells), "") for cells in table.columns)
    return table.filter(reduce(pc.or_, filled))


def _check_quotes(file: Location, form: _Form) -> bool:
    """Arrow lets a quote that is never closed swallow the lines after it."""
    before = csv.field_size_limit(1 << 24)
    with io.TextIOWrapper(file.open("infer"), "utf-8-sig", newline="") as lines:
        rows = csv.reader(islice(lines, form.skipped, None), delimiter=form.separator, strict=True)
        start = 1
        try:
            for _ in rows:
                start = rows.line_num + 1
        except csv.Error:
            raise InputError(
                f"{file}, line {form.skipped + start}: a quote is not closed."
            ) from None
        finally:
            csv.field_size_limit(before)
    return True
