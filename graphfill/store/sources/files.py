"""From a file, a glob or a folder of parts to one Arrow table."""

from __future__ import annotations

import csv
import io
import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.store.location import Location, Url

Reader = Callable[[Location], pa.Table | None]

UNREAD = {".jsonl", ".ndjson", ".mtx", ".xlsx", ".xls", ".npz"}
SEPARATORS = "\t,;| "
ID_WORDS = re.compile(
    r"(source|target|src|dst|dest|from|to|head|tail|start|end|node|id|index)[ _]?(node|id|[12ab])?"
    r"|.*[ _]id|",
    re.IGNORECASE,
)
NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


@dataclass(frozen=True)
class Sheet:
    """A table as read. In a text file every cell is text, and a header is still a row."""

    name: str  # for messages
    parts: list[pa.Table]
    typed: bool  # it came with its column names and types

    def table(self, header: bool) -> pa.Table:
        """The parts as one table. Without a header, columns are named by position."""
        parts = self.parts
        if header and not self.typed:
            parts = [
                part[1:].rename_columns([cell.strip() for cell in _first_row(part)])
                for part in parts
            ]
        names = parts[0].column_names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{self.name} has two columns named {repeated[0]!r}. Rename one.")
        for part in parts:
            if sorted(part.column_names) != sorted(names):
                raise InputError(
                    f"The parts of {self.name} differ in their columns: "
                    f"{names} and {part.column_names}."
                )
        try:
            return pa.concat_tables(parts, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The parts of {self.name} differ in their types: {error}") from None

    def has_header(self, keys: list[int], ids: list[pa.ChunkedArray]) -> bool:
        """Whether the first row names the columns.

        `keys` are the columns that hold ids, and `ids` are those of the graph's other tables.
        """
        first, rest = _first_row(self.parts[0]), self.table(header=False)[1:]
        cells = [first[key].strip() for key in keys]
        if any(first) and (not first[0] or all(ID_WORDS.fullmatch(cell) for cell in cells)):
            return True
        if len(self.parts) > 1 and first == _first_row(self.parts[1]):
            return True
        # pandas names columns 0, 1, ... when it has no better names.
        counting = first == [str(place) for place in range(len(first))]
        if any(re.match(NUMBER, cell) for cell in cells) and not counting:
            return False
        own = [rest.column(key) for key in keys]
        if any(pc.index(column, cell).as_py() >= 0 for column in own + ids for cell in cells):
            return False
        if not counting and {_shape(cell) for cell in cells}.isdisjoint(
            map(_shape, own[0][:1000].to_pylist())
        ):
            return True
        if len(keys) == 2 and ids:  # an edge between two nodes that no table lists
            return True
        raise InputError(
            f"The first row of {self.name} ({', '.join(first[:4])}) could be a header or data. "
            "Add --header or --no-header."
        )

    def starts_with_no_id(self, count: int, ids: pa.Array) -> bool:
        """Whether the first row's first cells are names of columns, when all ids are known."""
        cells = _first_row(self.parts[0])[:count]
        if any(pc.index(ids, cell).as_py() >= 0 for cell in cells):
            return False
        shapes = set(map(_shape, ids[:1000].to_pylist()))
        return not cells[0] or all(
            ID_WORDS.fullmatch(c.strip()) or _shape(c) not in shapes for c in cells
        )


def _first_row(table: pa.Table) -> list[str]:
    return [column[0].as_py() for column in table.columns]


def _shape(cell: str) -> bool:
    """Whether an id has digits. Ids tend to agree on that, and a header to differ."""
    return any(character.isdigit() for character in cell)


def read_sheet(source: Url | pa.Table, role: str) -> Sheet:
    if isinstance(source, pa.Table):
        return Sheet(f"the {role} table", [_with_index(source)], typed=True)
    location = Location.of(source)
    files = _list_parts(location)
    readers = {_reader(file) for file in files}
    if len(readers) > 1:
        raise InputError(f"{location} mixes files of several formats. Name one with a glob.")
    reader = readers.pop()
    parts = [part for file in files if (part := _read_part(file, reader)) is not None]
    if not parts:
        raise InputError(f"{location} is empty: it has no {role}s.")
    return Sheet(str(location), parts, typed=reader is not _read_text)


def _list_parts(location: Location) -> list[Location]:
    fs = location.fs
    if fs.isfile(location.path):
        return [location]
    paths = fs.find(location.path) if fs.isdir(location.path) else fs.glob(location.path)
    files = [Location(fs, path) for path in sorted(paths)]
    # Spark and Hadoop leave markers and checksums beside the parts.
    if files := [file for file in files if not file.name.startswith(("_", "."))]:
        return files
    raise InputError(f"{location} does not exist, or holds no files. Check the path.")


def _reader(file: Location) -> Reader:
    suffixes = PurePosixPath(file.name.lower()).suffixes
    if ".parquet" in suffixes or ".pq" in suffixes:
        return _read_parquet
    if unread := UNREAD.intersection(suffixes):
        raise InputError(
            f"{file}: graphfill does not read {min(unread)} files as tables. Use CSV or Parquet."
        )
    return _read_json_map if ".json" in suffixes else _read_text


def _read_part(file: Location, reader: Reader) -> pa.Table | None:
    try:
        return reader(file)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8, or as Parquet.") from None
    except (pa.ArrowException, OSError, EOFError, ValueError, zlib.error, csv.Error) as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def _read_parquet(file: Location) -> pa.Table:
    with file.open() as stream:
        return _with_index(pq.ParquetFile(stream).read())


def _with_index(table: pa.Table) -> pa.Table:
    """Put a pandas index first if it has a name or holds text. Otherwise it is row numbers."""
    for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, dict):  # a range, which is described and not stored
            name, values = (
                index["name"],
                pa.array(range(index["start"], index["stop"], index["step"])),
            )
        elif index in table.column_names:
            name, values, table = index, table[index], table.drop_columns(index)
            if index.startswith("__index_level_"):
                name = None if pa.types.is_integer(values.type) else "index"
        else:
            continue
        if name is not None and len(values) == len(table):
            table = table.add_column(0, str(name), values)
    return table


def _read_json_map(file: Location) -> pa.Table:
    """`{id: value}` is one column, named after the file."""
    with file.open("infer") as stream:
        pairs = json.load(stream, object_pairs_hook=tuple)  # a dict would hide a repeated id
    if not isinstance(pairs, tuple) or any(isinstance(value, tuple) for _, value in pairs):
        raise ValueError("JSON must be one map from each id to a value or a list.")
    ids, values = ([pair[side] for pair in pairs] for side in (0, 1))
    return pa.table([pa.array(ids, pa.string()), values], ["id", file.name.partition(".")[0]])


def _read_text(file: Location) -> pa.Table | None:
    with io.TextIOWrapper(file.open("infer"), "utf-8-sig") as lines:
        content = (pair for pair in enumerate(lines) if pair[1].strip() and not _comment(pair[1]))
        skipped, line = next(content, (0, ""))
    if not line:
        return None
    bare = re.sub(r'"[^"]*"', "", line)
    separator = next((mark for mark in SEPARATORS if mark in bare), ",")
    width = len(next(csv.reader([line], delimiter=separator)))
    names = [str(position) for position in range(width)]

    def parse(threads: bool) -> pa.Table:
        with file.open("infer") as stream:
            return pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=threads, block_size=16 << 20, skip_rows=skipped, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )

    try:
        table = parse(threads=True)
    except pa.ArrowInvalid:
        table = parse(threads=False)  # on one thread, Arrow's message names the row
    if any(pc.any(pc.match_substring(column, "\n")).as_py() for column in table.columns):
        _check_quotes(file, separator, skipped)
    return table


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
