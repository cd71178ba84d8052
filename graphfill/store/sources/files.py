"""From a file, a glob or a folder to parts, each of which reads as a stream of Arrow tables."""

from __future__ import annotations

import csv
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

from graphfill.errors import InputError
from graphfill.store.location import Location

UNREAD = {".jsonl", ".ndjson", ".mtx", ".xlsx", ".xls", ".npz"}
SEPARATORS = "\t,;| "
PIECE_BYTES = 16 << 20
EDGE_PIECE_BYTES = 2 << 20  # of text: small, since Arrow reads many ahead
GZIP_RATIO = 5


@dataclass(frozen=True)
class Part:
    file: Location | None
    size: int  # about the bytes that it takes in memory
    read: Callable[[], Iterator[pa.Table]]

    @classmethod
    def of(cls, table: pa.Table) -> Part:
        step = _rows_in_a_piece(len(table), table.nbytes)
        return cls(
            None, table.nbytes, lambda: (table[at : at + step] for at in range(0, len(table), step))
        )

    def tables(self) -> Iterator[pa.Table]:
        with _reading(self.file):
            yield from self.read()


def parts_in(location: Location, wide: bool) -> tuple[list[Part], bool]:
    """The parts, and whether they come with their columns' names and types."""
    files = location.retrying(lambda: _list_files(location))
    if len(formats := {_format(file) for file in files}) > 1:
        raise InputError(f"{location} mixes files of several formats. Name one with a glob.")
    if formats == {"parquet"}:
        return [part for file in files for part in _parquet_parts(file)], True
    block = PIECE_BYTES if wide else EDGE_PIECE_BYTES
    read = _read_json_map if formats == {"json"} else partial(_read_text, block=block)
    sizes = [size * (GZIP_RATIO if file.name.endswith("z") else 2) for file, size in files.items()]
    return [Part(file, size, partial(read, file)) for file, size in zip(files, sizes)], formats != {
        "text"
    }


def _list_files(location: Location) -> dict[Location, int]:
    """Each with its size."""
    fs, details = location.fs, location.details()
    if details and details["type"] != "directory":
        return {location: details["size"]}
    found = (fs.find if details else fs.glob)(location.path, detail=True)
    files = {Location(fs, path): found[path]["size"] for path in sorted(found)}
    # Spark and Hadoop leave markers and checksums beside the parts.
    if files := {
        file: size for file, size in files.items() if not file.name.startswith(("_", "."))
    }:
        return files
    raise InputError(f"{location} does not exist, or holds no files. Check the path.")


def _format(file: Location) -> str:
    suffixes = PurePosixPath(file.name.lower()).suffixes
    if ".parquet" in suffixes or ".pq" in suffixes:
        return "parquet"
    if unread := UNREAD.intersection(suffixes):
        raise InputError(
            f"{file}: graphfill does not read {min(unread)} files as tables. Use CSV or Parquet."
        )
    return "json" if ".json" in suffixes else "text"


@contextmanager
def _reading(file: Location | None) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8, or as Parquet.") from None
    except (pa.ArrowException, OSError, EOFError, ValueError, zlib.error, csv.Error) as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def _rows_in_a_piece(rows: int, size: int) -> int:
    return int(np.clip(rows * PIECE_BYTES // max(size, 1), 1, 1 << 19))


def _parquet_parts(file: Location) -> Iterator[Part]:
    """Runs of row groups. A file without rows still has a part, which tells its columns."""
    with _reading(file), file.open() as stream:
        metadata = pq.read_metadata(stream)
    first = row = rows = size = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        rows += group.num_rows
        size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
        if size > PIECE_BYTES and number + 1 < metadata.num_row_groups:
            yield Part(
                file,
                size,
                partial(
                    _read_parquet, file, range(first, number + 1), row, _rows_in_a_piece(rows, size)
                ),
            )
            first, row, rows, size = number + 1, row + rows, 0, 0
    groups = range(first, metadata.num_row_groups if rows else first)
    yield Part(file, size, partial(_read_parquet, file, groups, row, _rows_in_a_piece(rows, size)))


def _read_parquet(file: Location, groups: range, row: int, step: int) -> Iterator[pa.Table]:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        batches = (
            parquet.iter_batches(step, groups) if groups else [parquet.schema_arrow.empty_table()]
        )
        for batch in batches:
            yield with_index(pa.table(batch), row, parquet.metadata.num_rows)
            row += len(batch)


def with_index(table: pa.Table, row: int, rows: int) -> pa.Table:
    """Put a pandas index first if it has a name or holds text. Otherwise it is row numbers.

    The table is the piece from `row` on, of one with `rows` rows.
    """
    for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, dict):  # a range, which is described and not stored
            whole = range(index["start"], index["stop"], index["step"])
            if index["name"] is not None and len(whole) == rows:
                own = whole[row : row + len(table)]
                table = table.add_column(
                    0, str(index["name"]), [np.arange(own.start, own.stop, own.step)]
                )
        elif index in table.column_names:
            name, values, table = index, table[index], table.drop_columns(index)
            if not index.startswith("__index_level_"):
                table = table.add_column(0, name, values)
            elif not pa.types.is_integer(values.type):
                table = table.add_column(0, "index", values)
    return table


def _read_json_map(file: Location) -> Iterator[pa.Table]:
    """`{id: value}` is one column, named after the file."""
    with file.open("infer") as stream:
        pairs = json.load(stream, object_pairs_hook=tuple)  # a dict would hide a repeated id
    if not isinstance(pairs, tuple) or any(isinstance(value, tuple) for _, value in pairs):
        raise ValueError("JSON must be one map from each id to a value or a list.")
    ids, values = ([pair[side] for pair in pairs] for side in (0, 1))
    yield pa.table([pa.array(ids, pa.string()), values], ["id", file.name.partition(".")[0]])


def _read_text(file: Location, block: int) -> Iterator[pa.Table]:
    with io.TextIOWrapper(file.open("infer"), "utf-8-sig") as lines:
        content = (pair for pair in enumerate(lines) if pair[1].strip() and not _comment(pair[1]))
        skipped, line = next(content, (0, ""))
    if not line:
        return
    bare = re.sub(r'"[^"]*"', "", line)
    separator = next((mark for mark in SEPARATORS if mark in bare), ",")
    width = len(next(csv.reader([line], delimiter=separator)))
    names = [str(position) for position in range(width)]

    def parse(threads: bool) -> Iterator[pa.RecordBatch]:
        with pyarrow.csv.open_csv(
            _arrow_stream(file),
            pyarrow.csv.ReadOptions(
                use_threads=threads, block_size=block, skip_rows=skipped, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ) as batches:
            yield from batches

    checked = False
    try:
        for batch in parse(threads=True):
            if not checked and any(map(_breaks_lines, batch.columns)):
                _check_quotes(file, separator, skipped)
                checked = True
            yield pa.table(batch)
    except pa.ArrowInvalid:
        for _ in parse(threads=False):  # on one thread, Arrow's message names the row
            pass
        raise


def _arrow_stream(file: Location) -> IO[bytes] | str:
    """Arrow reads a path by itself, without holding up Python."""
    return file.path if file.is_local and not infer_compression(file.name) else file.open("infer")


def _breaks_lines(cells: pa.LargeStringArray) -> bool:
    return ord("\n") in np.frombuffer(cells.buffers()[2] or b"", np.uint8)


def _check_quotes(file: Location, separator: str, skipped: int) -> None:
    """Arrow lets a quote that is never closed swallow the lines after it."""
    with io.TextIOWrapper(file.open("infer"), "utf-8-sig", newline="") as lines:
        rows, start = csv.reader(islice(lines, skipped, None), delimiter=separator, strict=True), 1
        try:
            for _ in rows:
                start = rows.line_num + 1
        except csv.Error:
            raise InputError(f"{file}, line {skipped + start}: a quote is not closed.") from None


def _comment(line: str) -> bool:
    return line.startswith("# ") or line.strip() == "#"
