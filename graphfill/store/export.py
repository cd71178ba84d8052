"""Writing a table for the user."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from graphfill.errors import InputError
from graphfill.store.location import Location

WRITERS = {"csv": pyarrow.csv.CSVWriter, "parquet": pyarrow.parquet.ParquetWriter}
GROUP_BYTES = 32 << 20


def export(pieces: Iterator[pa.Table], file: Location, overwrite: bool) -> int:
    """Write the pieces as one file, whole or not at all. Returns the number of rows."""
    if (open_writer := WRITERS.get(file.name.rpartition(".")[2].lower())) is None:
        raise InputError(f"--out must end in .csv or .parquet, and {file.name} does not.")
    if file.fs.isdir(file.path):
        raise InputError(f"--out must be a file, and {file} is a folder.")
    file.parent.check_writable()
    if open_writer is WRITERS["csv"]:
        pieces = map(_without_lists, pieces)
    held, rows = [next(pieces)], 0
    with file.draft() as draft:
        with (
            file.fs.open(draft.path, "wb") as stream,
            open_writer(stream, held[0].schema) as writer,
        ):
            size = 0
            for piece in pieces:
                held.append(piece)
                if (size := size + piece.nbytes) > GROUP_BYTES:
                    rows, held, size = rows + _flush(writer, held), [piece[:0]], 0
            rows += _flush(writer, held)
        if overwrite or not file.exists():
            draft.move_to(file)
        elif _digest(draft) != _digest(file):
            raise InputError(f"{file} holds something else. Use a new --out, or --overwrite.")
    return rows


def vectors_as_json(vectors: pa.Array) -> pa.Array:
    items = pc.binary_join(vectors.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", items, "]", "")


def _without_lists(table: pa.Table) -> pa.Table:
    columns = [vectors_as_json(c) if pa.types.is_nested(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names)


def _flush(writer: pyarrow.parquet.ParquetWriter, pieces: list[pa.Table]) -> int:
    table = pa.concat_tables(pieces)
    writer.write_table(table)
    return len(table)


def _digest(file: Location) -> bytes:
    with file.open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
