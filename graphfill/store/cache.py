"""Where a graph's blocks are kept: in memory, in the page cache, or from a bucket on local disk.

A step reads rows from nearly every block, so evicting the least recently used would evict each
block just before its next use. So an array is kept whole or not at all, and the room that is left
goes to the planner.
"""

from __future__ import annotations

import fcntl
import logging
import os
import shutil
import sys
import threading
import weakref
import zlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from graphfill.runtime.allocator import keep_little_freed_memory
from graphfill.runtime.budget import Budget
from graphfill.runtime.direct import DirectFile
from graphfill.runtime.planned.planner import Planner

log = logging.getLogger("graphfill")
TIERS = ("local", "memory", "disk", "bucket", "remote")
LOCK_STRIPES = 64  # blocks share this many locks
RECENT_BLOCKS = 32  # the most blocks that memory holds for a while, for other threads to read too
# What a worker needs beside its budget: torch, the model and the batches; and for each node.
WORKING_BYTES, NODE_BYTES = 1200 << 20, 40
LEAST_BYTES = 256 << 20  # of memory, that the graph gets however little is free
LEAST_SAMPLE_BYTES = 64 << 20
LOCAL_PACK_BYTES = 5 * 10**9
MARGIN_BYTES = 1 << 30  # of free memory, in case the model takes more than WORKING_BYTES


class Traffic:
    """Bytes read, by where they came from. docs/storage.md explains the tiers."""

    def __init__(self) -> None:
        self.bytes = Counter(dict.fromkeys(TIERS, 0))
        self._lock = threading.Lock()

    def count(self, tier: str, size: int) -> None:
        with self._lock:
            self.bytes[tier] += int(size)


class Allowance:
    """Bytes that are handed out for good."""

    def __init__(self, size: int) -> None:
        self.free, self._lock = size, threading.Lock()

    def reserve(self, size: int) -> bool:
        with self._lock:
            granted = size <= self.free
            self.free -= size * granted
            return granted

    def take(self, most: float) -> int:
        """As much as is left, up to `most`."""
        with self._lock:
            size = int(min(most, self.free))
            self.free -= size
            return size


class RecentBlocks:
    """The blocks last fetched. Threads that read at the same time find one another's here."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._blocks: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()

    def get(self, key: tuple[str, int]) -> np.ndarray | None:
        return self._blocks.get(key)

    def put(self, key: tuple[str, int], block: np.ndarray) -> None:
        with self._lock:
            blocks = self._blocks
            blocks[key] = block
            while len(blocks) > RECENT_BLOCKS or sum(map(len, blocks.values())) > self._capacity:
                blocks.popitem(last=False)


class DiskTier:
    """A folder that any processes may share, with a sparse copy of each array.

    A process holds a shared lock on each copy that it maps. To make room, the copies that nobody
    holds are deleted, oldest first. Nothing in the folder is trusted without its checksum.
    """

    def __init__(self, budget: Budget) -> None:
        self.folder = budget.folder / "blocks"
        self._limit = budget.disk
        self._failed = False

    @cached_property
    def capacity(self) -> int:
        if self._limit is None:
            with self.ignoring_errors():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                used = sum(512 * path.stat().st_blocks for path in self.folder.glob("*.copy"))
                return (used + shutil.disk_usage(self.folder).free) // 2
        return self._limit or 0

    @cached_property
    def allowance(self) -> Allowance:
        return Allowance(self.capacity)

    def lend(self, most: int) -> int:
        """Room for packs: up to `most` bytes of what no array has been promised."""
        size = min(most, self.allowance.free)
        with self.ignoring_errors():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with self.locked("room"):
                self.make_room(size)
            return self.allowance.take(min(size, shutil.disk_usage(self.folder).free // 2))
        return 0

    def open(self, name: str, size: int) -> Copy | None:
        if self.capacity:
            with self.ignoring_errors():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                with self.locked("room"):
                    return Copy(self, self.folder / f"{name}.copy", size)
        return None

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with open(self.folder / f"{name}.lock", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @contextmanager
    def ignoring_errors(self) -> Iterator[None]:
        """A cache that fails costs speed, and nothing else."""
        try:
            yield
        except OSError as error:
            if not self._failed:
                log.warning(f"Cannot cache in {self.folder}: {error.strerror}. Reading on without.")
            self._failed = True

    def make_room(self, size: int) -> bool:
        """Call it while holding the lock named `room`."""
        copies = {path: path.stat() for path in self.folder.glob("*.copy")}
        used = sum(512 * status.st_blocks for status in copies.values())
        for path in sorted(copies, key=lambda path: copies[path].st_mtime):
            if used + size > self.capacity:
                with open(path) as file, suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                    used -= 512 * copies[path].st_blocks
        return used + size <= self.capacity


class Copy:
    """One array's file in the disk tier. Blocks that have not come are holes."""

    def __init__(self, tier: DiskTier, path: Path, size: int) -> None:
        self._tier, self._stripe = tier, zlib.crc32(path.name.encode())
        path.touch()
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        fcntl.flock(self._file, fcntl.LOCK_SH)  # it is held until the map goes too
        self._file.truncate(size)
        self.raw = np.asarray(np.memmap(self._file, mode="r"))

    def direct(self) -> DirectFile:
        return DirectFile(self._file)

    @contextmanager
    def locked(self, block: int) -> Iterator[None]:
        """While one process fetches a block, the others wait for it."""
        with ExitStack() as stack:
            with self._tier.ignoring_errors():
                stack.enter_context(self._tier.locked(str((self._stripe + block) % LOCK_STRIPES)))
            yield

    def holds(self, span: slice, checksum: int) -> bool:
        # Not through the map, where a hole on a full disk would end the process by signal.
        with suppress(OSError):
            if self._file.seek(span.start, os.SEEK_DATA) == span.start:
                found = os.pread(self._file.fileno(), span.stop - span.start, span.start)
                return zlib.crc32(found) == checksum
        return False

    def keep(self, span: slice, block: np.ndarray) -> bool:
        with self._tier.ignoring_errors(), self._tier.locked("room"):
            if self._tier.make_room(len(block)):
                return os.pwrite(self._file.fileno(), block.data, span.start) == len(block)
        return False


class Caches:
    """One process's tiers for one graph."""

    def __init__(
        self, budget: Budget, nodes: int = 0, size: int = 0, is_local: bool = False
    ) -> None:
        """The graph has so many `nodes`, and its arrays take `size` bytes."""
        self.budget, self.traffic, self._size = budget, Traffic(), size
        self._is_local = is_local
        self.copies = Allowance(budget.memory // 4)  # for arrays that are copied into memory
        self.recent, self.disk = RecentBlocks(budget.memory // 8), DiskTier(budget)
        needed = budget.local_workers * (WORKING_BYTES + NODE_BYTES * nodes)
        # The machine's free memory: for mapped arrays, copies and packs alike.
        self.memory = Allowance(max(budget.free - needed, LEAST_BYTES))
        if size > self.memory.free:  # now, before the first reads start threads
            keep_little_freed_memory()

    @property
    def disk_holds_graph(self) -> bool:
        return self._size <= self.disk.capacity

    @property
    def spare_memory(self) -> int:
        """This worker's share of the free memory that nothing has been given."""
        return self.memory.free // self.budget.local_workers

    def map_all(self) -> None:
        """For a reader without a plan, whom page faults cost less than a sweep for each read."""
        self.memory = Allowance(sys.maxsize)

    def reserve_copy(self, size: int) -> bool:
        """Room in this worker's own memory."""
        shared = size * self.budget.local_workers
        return (
            shared <= self.memory.free and self.copies.reserve(size) and self.memory.reserve(shared)
        )

    def take_memory(self, most: float) -> int:
        """Up to `most` bytes of this worker's share of the free memory."""
        workers = self.budget.local_workers
        return self.memory.take(most * workers) // workers

    @cached_property
    def planner(self) -> Planner:
        """It gets the room that is left, so arrays must have been given theirs."""
        budget, workers = self.budget, self.budget.local_workers
        # A window as large as the graph makes the sweep cost no more than the rows themselves.
        enough = self._size
        if self._is_local:  # the graph has filled this disk already, and its sweeps are cheap
            enough = max(min(enough, LOCAL_PACK_BYTES), enough // 8)
        disk = self.disk.lend(2 * enough * workers) // workers
        samples = self.take_memory(min(budget.memory / 8, self.spare_memory / 3))
        memory = budget.memory // 4 + self.copies.take(budget.memory)
        if disk > self.spare_memory:
            memory = min(memory, max(0, self.spare_memory - MARGIN_BYTES))
        samples = max(samples, LEAST_SAMPLE_BYTES)
        return Planner(budget, self.take_memory(memory), disk, samples, enough)
