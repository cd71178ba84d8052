"""Arrays stored as raw bytes, with a checksum for each block."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphfill.runtime.budget import Budget, Spill
from graphfill.runtime.files.location import Location
from graphfill.runtime.progress import tracked

MANIFEST_NAME = "manifest.json"  # beside the arrays, whose specs it holds
BLOCK_BYTES = 4 << 20
GROUP_BYTES = 32 << 20  # of a Parquet row group


@dataclass(frozen=True)
class ArraySpec:
    """What the manifest records of one array."""

    dtype: str
    shape: list[int]
    block_bytes: int
    checksums: list[int]  # CRC-32 of each block

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])

    @property
    def size(self) -> int:
        return self.shape[0] * self.row_bytes


@dataclass(frozen=True)
class ArrayChunks:
    """An array that is never whole in memory."""

    like: np.ndarray  # an array of the same type and shape
    read: Callable[[], Iterable[np.ndarray]]  # its rows, a chunk at a time

    @classmethod
    def of(cls, array: np.ndarray) -> ArrayChunks:
        return cls(array, lambda: [array])

    def raw(self) -> Iterable[np.ndarray]:
        return (np.ascontiguousarray(chunk).reshape(-1).view(np.uint8) for chunk in self.read())


def write_array(file: Location, chunks: ArrayChunks) -> ArraySpec:
    def write() -> list[int]:
        checksums, size = [], 0
        with file.create() as stream:
            for raw in tracked(f"writing {file.name}", chunks.raw(), chunks.like.nbytes, len):
                while len(raw):
                    if size % BLOCK_BYTES == 0:
                        checksums.append(0)
                    part, raw = np.split(raw, [BLOCK_BYTES - size % BLOCK_BYTES])
                    checksums[-1] = zlib.crc32(part.data, checksums[-1])
                    size += len(part)
                    stream.write(part.data)
        return checksums

    like = chunks.like
    return ArraySpec(like.dtype.str, list(like.shape), BLOCK_BYTES, file.retrying(write))


def table_to_bytes(table: pa.Table, budget: Budget) -> np.ndarray:
    """A table as Parquet, so that it is stored and checked like any array."""
    spill = Spill(budget)
    rows = len(table) * GROUP_BYTES // max(table.nbytes, 1)
    repeating = [field.name for field in table.schema if field.name != "id"]
    pq.write_table(
        table, spill, row_group_size=max(1, min(rows, 1 << 20)), use_dictionary=repeating
    )
    return spill.array(np.uint8)


def open_parquet(raw: np.ndarray) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(raw)))
