"""A table as a folder of Parquet parts, and the proof that graphfill wrote such a folder."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.runtime.files.journal import signature
from graphfill.runtime.files.location import Location

DONE = "_SUCCESS"
PREDICTION_COLUMNS = (
    ["id", "column", "value", "score"],
    ["id", "column", "value", "score", "low", "high"],
    ["id", "label", "score"],
    ["source", "target", "score"],
    ["id", "embedding"],
)


def part_of(folder: Location, rank: int) -> Location:
    return folder / f"part-{rank:05}.parquet"


def seal(folder: Location) -> list[Location]:
    """Write the `_SUCCESS` that lists the parts. Returns all the files, with that one last."""
    parts = folder.children()
    (folder / DONE).write_json(_listing(parts))
    return [*parts, folder / DONE]


def files_if_ours(folder: Location) -> list[Location]:
    """The folder's files, with `_SUCCESS` first. Raises if graphfill did not write them all."""
    files, marker = folder.children(), folder / DONE
    parts = [file for file in files if file != marker]
    if not files:
        return []
    numbered = parts == [part_of(folder, rank) for rank in range(len(parts))]
    if parts and numbered and marker in files and not any(file.is_link for file in files):
        listed = marker.head(1) != b""
        if marker.peek_json() == _listing(parts) if listed else all(map(_is_prediction, parts)):
            return [marker, *parts]
    raise InputError(
        f"{folder} is a folder that holds others' files, or graphfill cannot tell that it wrote "
        "them. Move it away, or name another --out."
    )


def row_groups(files: list[Location]) -> Iterator[pa.Table]:
    for file in files:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream)
            yield parquet.schema_arrow.empty_table()
            yield from map(parquet.read_row_group, range(parquet.num_row_groups))


def arrow_schema(file: Location) -> pa.Schema | None:
    """The schema of a Parquet file that pyarrow wrote, or None for any other file."""
    if file.head(4) != b"PAR1":
        return None
    try:
        with file.open() as stream:
            metadata = pq.read_metadata(stream)
    except (pa.ArrowException, OSError):
        return None
    by_arrow = (metadata.created_by or "").startswith("parquet-cpp-arrow")
    return metadata.schema.to_arrow_schema() if by_arrow else None


def _listing(parts: list[Location]) -> dict[str, object]:
    return {"written_by": "graphfill", "parts": {part.name: signature(part) for part in parts}}


def _is_prediction(part: Location) -> bool:
    """Beside an empty `_SUCCESS`, only its writer and its columns can show whose a part is."""
    if (schema := arrow_schema(part)) is None:
        return False
    names = schema.names
    if any(after == f"{name}__filled" for name, after in pairwise(names)):
        return True
    return names in PREDICTION_COLUMNS and not schema.pandas_metadata
