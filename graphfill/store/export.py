"""Writing a table for the user: one file, or a folder of Parquet parts."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.store.location import Location
from graphfill.store.spreadsheet import SheetWriter

WRITERS = {"csv": pyarrow.csv.CSVWriter, "parquet": pq.ParquetWriter, "xlsx": SheetWriter}
GROUP_BYTES = 32 << 20
DONE = "_SUCCESS"
PART = re.compile(r"part-\d{5}\.parquet")


def export(pieces: Iterator[pa.Table], file: Location, overwrite: bool) -> int:
    """Write the pieces as one file, whole or not at all. Returns the number of rows."""
    check_target(file)
    with file.draft() as draft:
        rows = write_table(pieces, draft)
        if _make_way(file, [draft], overwrite):
            draft.move_to(file)
    return rows


@contextmanager
def export_parts(target: Location, overwrite: bool) -> Iterator[Location]:
    """Yields a folder for workers to write their `part_of`. Those then become the target: a folder
    of Parquet parts whose `_SUCCESS` comes last, or else one file."""
    check_target(target)
    with target.draft() as folder:
        folder.make_folder()
        yield folder
        parts = _parts(folder)
        if _suffix(target) != "parquet":
            export(_batches(parts), target, overwrite)
        elif _make_way(target, parts, overwrite):
            target.remove()
            target.make_folder()
            for part in parts:
                part.move_to(target / part.name)
            (target / DONE).write_bytes(b"")


def clear_parts(folder: Location) -> None:
    for part in _parts(folder) if folder.exists() else []:
        part.remove()


def part_of(folder: Location, rank: int) -> Location:
    return folder / f"part-{rank:05}.parquet"


def write_table(pieces: Iterator[pa.Table], file: Location) -> int:
    """There must be at least one piece."""
    if (suffix := _suffix(file)) != "parquet":
        pieces = map(_without_lists, pieces)
    held, rows, size = [next(pieces)], 0, 0
    with file.fs.open(file.path, "wb") as stream, WRITERS[suffix](stream, held[0].schema) as writer:
        for piece in pieces:
            held.append(piece)
            if (size := size + piece.nbytes) > GROUP_BYTES:
                rows = rows + _flush(writer, held)
                held = [piece[:0]]
                size = 0
        return rows + _flush(writer, held)


def lists_as_json(lists: pa.Array) -> pa.Array:
    items = getattr(lists.type, "value_type", pa.null())
    numeric = pa.types.is_floating(items) or pa.types.is_integer(items)
    if not numeric or pc.list_flatten(lists).null_count:
        spell = partial(json.dumps, ensure_ascii=False, default=str)
        return pa.array(
            [None if cell is None else spell(cell) for cell in lists.to_pylist()], pa.string()
        )
    items = pc.binary_join(lists.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", items, "]", "")


def _suffix(file: Location) -> str:
    return file.name.rpartition(".")[2].lower()


def check_target(target: Location) -> None:
    if _suffix(target) not in WRITERS:
        raise InputError(f"--out must end in .csv, .parquet or .xlsx, and {target.name} does not.")
    if target.is_folder():
        names = [child.name for child in target.children() if child.name != DONE]
        if _suffix(target) != "parquet" or not all(map(PART.fullmatch, names)):
            raise InputError(f"--out must be a file, and {target} is a folder that holds others.")
    target.parent.check_writable()


def _make_way(target: Location, fresh: list[Location], overwrite: bool) -> bool:
    """Whether the target is still to be written. If it is a folder, it is then gone."""
    folder = target.is_folder()
    finished = (target / DONE if folder else target).exists()
    if finished and not overwrite:
        if _digest(_parts(target) if folder else [target]) != _digest(fresh):
            raise InputError(f"{target} holds something else. Use a new --out, or --overwrite.")
        return False
    if folder:
        (target / DONE).remove()
        target.remove()
    return True


def _parts(folder: Location) -> list[Location]:
    return [child for child in folder.children() if PART.fullmatch(child.name)]


def _batches(files: list[Location]) -> Iterator[pa.Table]:
    for file in files:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream)
            yield parquet.schema_arrow.empty_table()
            yield from map(parquet.read_row_group, range(parquet.num_row_groups))


def _digest(files: list[Location]) -> bytes:
    """Of the rows, however they are cut into parts."""
    digest = hashlib.sha256()
    if _suffix(files[0]) != "parquet":
        with files[0].open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
    try:
        for number, table in enumerate(_batches(files)):
            sink = pa.BufferOutputStream()
            options = pyarrow.csv.WriteOptions(include_header=not number)
            pyarrow.csv.write_csv(_without_lists(table), sink, options)
            digest.update(sink.getvalue())
    except pa.ArrowException:
        return b""  # it is not a table of ours
    return digest.digest()


def _without_lists(table: pa.Table) -> pa.Table:
    columns = [lists_as_json(c) if pa.types.is_nested(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names)


def _flush(writer: pq.ParquetWriter, pieces: list[pa.Table]) -> int:
    table = pa.concat_tables(pieces).unify_dictionaries()
    try:
        writer.write_table(table)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"The table cannot be written in this format: {error}. Write .parquet."
        ) from None
    return len(table)
