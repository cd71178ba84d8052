"""How much memory and local disk the graph's data may take, and arrays that keep to it."""

from __future__ import annotations

import io
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import DTypeLike

from graphfill.config import Machines
from graphfill.errors import GraphfillError
from graphfill.runtime.maps import map_scratch

CGROUP = Path("/sys/fs/cgroup")
# For cgroups of versions 2 and 1: the container's limit, and what it holds that cannot be evicted.
CONTAINER_FILES = (
    ("memory.max", "memory.stat", ("anon", "shmem")),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", ("total_rss", "total_shmem")),
)


@dataclass(frozen=True)
class Budget:
    """One worker's limits. Memory-mapped files do not count, as the system can evict them."""

    memory: int  # bytes
    folder: Path  # for cached blocks and scratch files
    disk: int | None  # for cached blocks; None is half of what is free
    free: int = 1 << 62  # the memory that the machine really had free, page cache included
    local_workers: int = 1  # that share that memory, and the folder

    @classmethod
    def of(cls, machines: Machines | None = None, local_workers: int = 1) -> Budget:
        """By default, half of this machine's memory is divided among its `local_workers`, or two
        thirds of what is free if that is less."""
        machines = machines or Machines()
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "graphfill")
        total, free = _machine_memory()
        return cls(
            machines.memory_bytes or min(total // 2, free * 2 // 3) // local_workers,
            Path(machines.cache_dir or default).expanduser(),
            machines.cache_bytes,
            free,
            local_workers,
        )

    @property
    def largest(self) -> int:
        """The bytes of the largest working array that stays in memory."""
        return self.memory // 8

    @property
    def chunk(self) -> int:
        """The bytes that a pass over a large array takes at once."""
        return int(np.clip(self.memory // 64, 1 << 16, 32 << 20))

    def divided(self, among: int) -> Budget:
        """The budget for each of `among` columns that are held at once. It has a floor, since an
        array of under a megabyte is not worth a file."""
        return replace(
            self, memory=max(self.memory * 4 // max(among, 4), min(self.memory, 8 << 20))
        )

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """An array in memory if it is small, or else mapped from a temporary file."""
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if size <= self.largest:
            return np.zeros(shape, dtype)
        with self.on_disk(), self.scratch_file() as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would end the process by signal
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

    def join(self, pieces: Iterable[np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """The pieces, flattened and concatenated, in memory or in a temporary file."""
        spill = Spill(self)
        for piece in pieces:
            spill.append(piece.astype(dtype, copy=False))
        return spill.array(dtype)

    def hold(self, table: pa.Table) -> pa.Table:
        """The same table, mapped from a file."""
        with self.on_disk(), self.scratch_file() as file:
            with pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
            file.flush()
            return pa.ipc.open_file(pa.py_buffer(np.memmap(file, mode="r"))).read_all()

    def scratch_file(self) -> IO[bytes]:
        """It has no name, so that even a killed process leaves nothing behind."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.folder)

    @contextmanager
    def on_disk(self) -> Iterator[None]:
        """Turns a failure to write scratch files into advice."""
        try:
            yield
        except OSError as error:
            raise GraphfillError(
                f"Cannot keep working data in {self.folder}: {error.strerror or error}. "
                "Free some space, or give another --cache-dir or more --memory."
            ) from None


class Spill(io.RawIOBase):
    """An array of a length not yet known. It moves to a file when it outgrows the budget."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.size = budget, 0
        self._held = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, array: np.ndarray) -> None:
        self.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = memoryview(data)
        self.size += data.nbytes
        if self.size <= self.budget.largest:
            self._held += data
            return data.nbytes
        with self.budget.on_disk():
            self._file = self._file or self.budget.scratch_file()
            self._file.writelines([self._held, data])
            self._file.flush()
        self._held = bytearray()
        return data.nbytes

    def array(self, dtype: DTypeLike) -> np.ndarray:
        """Everything written, read-only. This ends the writing."""
        held, self._held = self._held, bytearray()
        if self._file is None:
            return np.frombuffer(memoryview(held).toreadonly(), dtype)
        with self._file as file:
            array = map_scratch(file, dtype)
        array.flags.writeable = False
        return array


def _machine_memory() -> tuple[int, int]:
    """The total and the free bytes of the machine, or of the container if that has fewer."""
    memory = psutil.virtual_memory()
    total, free = memory.total, memory.available
    for limit_file, usage_file, names in CONTAINER_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or no limit
            limit = int((CGROUP / limit_file).read_text())
            total = min(total, limit)
            usage = dict(map(str.split, (CGROUP / usage_file).read_text().splitlines()))
            free = min(free, max(0, limit - sum(int(usage.get(name, 0)) for name in names)))
    return total, free
