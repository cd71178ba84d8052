"""From a file, a glob or a folder to parts, each of which reads as a stream of Arrow tables."""

from __future__ import annotations

import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.io.tables.delta import delta_files, is_delta
from graphfill.io.tables.dialect import check_width
from graphfill.io.tables.folders import File, list_files
from graphfill.io.tables.text import arrow_stream, read_text
from graphfill.io.tables.workbook import read_workbook
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".mtx": "mtx",
    ".xlsx": "xlsx",
}
UNSUPPORTED = {".xls", ".ods", ".npz", ".feather", ".arrow", ".orc", ".avro", ".pkl"}
PIECE_BYTES = 16 << 20
EDGE_PIECE_BYTES = 2 << 20  # of text: small, since Arrow reads many ahead
GZIP_RATIO = 5


@dataclass(frozen=True)
class Part:
    """A file, or some of a Parquet file's row groups. It is read a *piece* of rows at a time."""

    file: Location | None
    size: int  # about the bytes that it takes in memory
    read: Callable[[], Iterator[pa.Table]]
    # Columns with one value for the whole file, from a folder such as region=north or a Delta log.
    constants: dict[str, pa.Scalar] = field(default_factory=dict)
    rows: int | None = None  # if its format tells

    @classmethod
    def of(cls, table: pa.Table) -> Part:
        step = _rows_in_a_piece(len(table), table.nbytes)
        return cls(
            None,
            table.nbytes,
            lambda: (table[at : at + step] for at in range(0, len(table), step)),
            rows=len(table),
        )

    def tables(self) -> Iterator[pa.Table]:
        with _reading(self.file):
            for table in self.read():
                check_width(self.file or "A table", table.num_columns)
                yield table

    def with_constants(self, table: pa.Table) -> pa.Table:
        """One of its tables, with the columns that the file itself does not hold."""
        for name, value in self.constants.items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(value, len(table)))
        lists_all = len(self.constants) == table.num_columns  # a Delta log does, in their order
        return table.select(list(self.constants)) if lists_all else table


def files_of(location: Location) -> list[Location]:
    """The files that hold the rows of a table which is given as a file, a glob or a folder."""
    return [file.location for file in _files(location)]


def _files(location: Location) -> list[File]:
    return delta_files(location) if is_delta(location) else list_files(location)


def parts_in(
    location: Location, long_rows: bool, separator: str | None, budget: Budget
) -> tuple[list[Part], bool]:
    """The parts, and whether they come with their columns' names and types.

    A node table has `long_rows`, and is read in larger pieces than an edge table.
    """
    files = _files(location)
    if len(formats := {_format(file.location) for file in files}) > 1:
        raise InputError(f"{location} mixes files of several formats. Name one with a glob.")
    file_format, block = formats.pop(), PIECE_BYTES if long_rows else EDGE_PIECE_BYTES

    def parts(file: Location, size: int) -> Iterator[Part]:
        size *= GZIP_RATIO if file.name.endswith("z") else 2
        if file_format == "parquet":
            yield from _parquet_parts(file)
        elif file_format == "xlsx":
            yield Part.of(read_workbook(file))
        elif file_format == "text":
            yield Part(file, size, partial(read_text, file, separator, block, budget))
        else:
            yield Part(file, size, partial(WHOLE_FILE_READERS[file_format], file))

    found = [
        replace(part, constants=file.constants)
        for file in files
        for part in parts(file.location, file.size)
    ]
    return found, file_format not in ("text", "xlsx")


def _format(file: Location) -> str:
    suffixes = PurePosixPath(file.name.lower()).suffixes
    if named := [FORMATS[suffix] for suffix in suffixes if suffix in FORMATS]:
        return named[-1]
    if unsupported := UNSUPPORTED.intersection(suffixes):
        raise InputError(
            f"{file}: graphfill does not read {min(unsupported)} files. Use CSV, Parquet or .xlsx."
        )
    return "text"


@contextmanager
def _reading(file: Location | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8, or as Parquet.") from None
    except (pa.ArrowException, OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def _rows_in_a_piece(rows: int, size: int) -> int:
    return int(np.clip(rows * PIECE_BYTES // max(size, 1), 1, 1 << 19))


def _parquet_parts(file: Location) -> Iterator[Part]:
    """Runs of row groups. A file without rows still has a part, which tells its columns."""
    with _reading(file), file.open() as stream:
        metadata = pq.read_metadata(stream)
    first = row = rows = size = 0

    def part(stop: int) -> Part:
        step = _rows_in_a_piece(rows, size)
        return Part(
            file, size, partial(_read_parquet, file, range(first, stop), row, step), rows=rows
        )

    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        rows += group.num_rows
        size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
        if size > PIECE_BYTES and number + 1 < metadata.num_row_groups:
            yield part(number + 1)
            first, row, rows, size = number + 1, row + rows, 0, 0
    yield part(metadata.num_row_groups if rows else first)


def _read_parquet(file: Location, groups: range, row: int, step: int) -> Iterator[pa.Table]:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        batches = (
            parquet.iter_batches(step, groups) if groups else [parquet.schema_arrow.empty_table()]
        )
        for batch in batches:
            yield with_index(_with_categoricals(pa.table(batch)), row, parquet.metadata.num_rows)
            row += len(batch)


def _with_categoricals(table: pa.Table) -> pa.Table:
    """Parquet brings a pandas Categorical back as a dictionary only if it holds text."""
    for column in (table.schema.pandas_metadata or {}).get("columns", []):
        position = table.schema.get_field_index(str(column.get("field_name")))
        if column.get("pandas_type") == "categorical" and position >= 0:
            cells = table.column(position).dictionary_encode()
            table = table.set_column(position, table.field(position).name, cells)
    return table


def with_index(table: pa.Table, row: int, rows: int) -> pa.Table:
    """Put a pandas index first if it has a name or holds text. Otherwise it is row numbers.

    The table is the piece from `row` on, of one with `rows` rows.
    """
    schema = pa.schema(
        [f.with_type(_without_views(f.type)) for f in table.schema], table.schema.metadata
    )
    table = table if schema == table.schema else table.cast(schema)
    for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, dict):  # a range, which is described and not stored
            described = range(index["start"], index["stop"], index["step"])
            if index["name"] is not None and len(described) == rows:
                labels = described[row : row + len(table)]
                table = table.add_column(
                    0, str(index["name"]), [np.arange(labels.start, labels.stop, labels.step)]
                )
        elif index in table.column_names:
            name, values, table = index, table[index], table.drop_columns(index)
            if not index.startswith("__index_level_"):
                table = table.add_column(0, name, values)
            elif not pa.types.is_integer(values.type):
                table = table.add_column(0, "index", values)
    return table


def _without_views(dtype: pa.DataType) -> pa.DataType:
    """polars hands text over as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, _without_views(dtype.value_type), dtype.ordered)
    if pa.types.is_large_list(dtype):
        return pa.large_list(dtype.value_field.with_type(_without_views(dtype.value_type)))
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return plain.get(dtype, dtype)


def _read_json_map(file: Location) -> Iterator[pa.Table]:
    """`{id: value}` is one column, named after the file."""
    with file.open("infer") as stream:
        pairs = json.load(stream, object_pairs_hook=tuple)  # a dict would hide a repeated id
    if not isinstance(pairs, tuple) or any(isinstance(value, tuple) for _, value in pairs):
        raise ValueError(
            "JSON must be one map from each id to a value or a list. For JSON Lines, use .jsonl."
        )
    ids, values = ([pair[side] for pair in pairs] for side in (0, 1))
    yield pa.table([pa.array(ids, pa.string()), values], ["id", file.name.partition(".")[0]])


def _read_json_lines(file: Location) -> Iterator[pa.Table]:
    """Read whole, since a column's type may show only in its last rows."""

    def read(schema: pa.Schema | None) -> pa.Table:
        options = (
            pyarrow.json.ReadOptions(block_size=PIECE_BYTES),
            pyarrow.json.ParseOptions(schema),
        )
        return pyarrow.json.read_json(arrow_stream(file), *options)

    table = read(None)
    # Arrow takes text that looks like a date for one, which would change it.
    dated = [
        f.with_type(_without_dates(f.type))
        for f in table.schema
        if _without_dates(f.type) != f.type
    ]
    yield from Part.of(read(pa.schema(dated)).select(table.column_names) if dated else table).read()


def _without_dates(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_list(dtype):
        return pa.list_(_without_dates(dtype.value_type))
    return pa.string() if pa.types.is_timestamp(dtype) else dtype


def _read_matrix_market(file: Location) -> Iterator[pa.Table]:
    """Ids count from 1, as in the file. A symmetric matrix lists each pair once."""
    import scipy.io

    with file.open("infer") as stream:
        content = stream.read()
    *_, entries, symmetry = scipy.io.mminfo(io.BytesIO(content))
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content), spmatrix=False))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"the matrix is {matrix.shape[0]} by {matrix.shape[1]}, and a graph's is square."
        )
    kept = (matrix.row >= matrix.col) | (symmetry == "general")
    columns = {"source": matrix.row[kept] + 1, "target": matrix.col[kept] + 1}
    weights = {} if entries == "pattern" else {"weight": matrix.data[kept]}
    yield pa.table(columns | weights, metadata={"matrix_size": str(matrix.shape[0])})


WHOLE_FILE_READERS = {"json": _read_json_map, "jsonl": _read_json_lines, "mtx": _read_matrix_market}
