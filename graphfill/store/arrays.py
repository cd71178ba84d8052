"""Arrays stored as raw bytes, with a checksum for each block."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.store.location import Location

BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class ArraySpec:
    """What the manifest records of one array."""

    dtype: str
    shape: list[int]
    block_bytes: int
    checksums: list[int]  # CRC-32 of each block


def write_array(file: Location, array: np.ndarray) -> ArraySpec:
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    checksums = []
    with file.fs.open(file.path, "wb") as stream:
        for start in range(0, len(raw), BLOCK_BYTES):
            block = raw[start : start + BLOCK_BYTES].data
            checksums.append(zlib.crc32(block))
            stream.write(block)
    return ArraySpec(array.dtype.str, list(array.shape), BLOCK_BYTES, checksums)


def read_array(file: Location, spec: ArraySpec, rows: range | None = None) -> np.ndarray:
    """Some rows, or all, checked and read-only. A local file is mapped, not copied."""
    rows = range(spec.shape[0]) if rows is None else rows
    row_bytes = np.dtype(spec.dtype).itemsize * math.prod(spec.shape[1:])
    start, stop = rows.start * row_bytes, rows.stop * row_bytes
    raw = _read_bytes(file, spec, start, stop, spec.shape[0] * row_bytes)
    array = raw.view(spec.dtype).reshape(len(rows), *spec.shape[1:])
    array.flags.writeable = False
    return array


def _read_bytes(file: Location, spec: ArraySpec, start: int, stop: int, size: int) -> np.ndarray:
    if start == stop:
        return np.empty(0, np.uint8)
    if not file.exists():
        raise _damaged(file, "it is missing")
    if (found := file.fs.size(file.path)) != size:
        raise _damaged(file, f"it has {found} bytes instead of {size}")

    step = spec.block_bytes
    first, last = start // step * step, min(math.ceil(stop / step) * step, size)
    if file.is_local:
        with file.open() as stream:
            raw = np.asarray(np.memmap(stream, mode="r", offset=first, shape=last - first))
    else:
        raw = np.frombuffer(file.fs.cat_file(file.path, first, last), np.uint8)
    for offset in range(0, last - first, step):
        block = (first + offset) // step
        if zlib.crc32(raw[offset : offset + step].data) != spec.checksums[block]:
            raise _damaged(file, f"block {block} fails its checksum")
    return raw[start - first : stop - first]


def _damaged(file: Location, why: str) -> InputError:
    return InputError(f"{file} is damaged: {why}. Restore it, or import again with --overwrite.")


def table_to_bytes(table: pa.Table) -> np.ndarray:
    """A table as Parquet, so that it is stored and checked like any array."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return np.frombuffer(sink.getvalue(), np.uint8)


def table_from_bytes(raw: np.ndarray) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(raw))).read()
