"""Where blocks from a bucket are kept: on local disk, and past its budget in memory.

A step reads rows from nearly every block, so evicting the least recently used would evict each
block just before its next use. Both tiers keep what they have while it is in use.
"""

from __future__ import annotations

import fcntl
import logging
import os
import shutil
import threading
import weakref
import zlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from graphfill.runtime.budget import Budget

log = logging.getLogger("graphfill")
TIERS = ("local", "memory", "disk", "bucket", "remote")
LOCK_STRIPES = 64  # blocks share this many locks
RECENT_BLOCKS = 32  # the most blocks that memory holds for a while, for other threads to read too


class Traffic:
    """Bytes read, by where they came from. docs/storage.md explains the tiers."""

    def __init__(self) -> None:
        self.bytes = Counter(dict.fromkeys(TIERS, 0))
        self._lock = threading.Lock()

    def count(self, tier: str, size: int) -> None:
        with self._lock:
            self.bytes[tier] += int(size)


class MemoryTier:
    """Half of it pins the first blocks that come. The other half holds the most recent ones."""

    def __init__(self, capacity: int) -> None:
        self.free, self._recent_bytes = capacity // 2, capacity // 2
        self._pinned: dict[tuple[str, int], np.ndarray] = {}
        self._recent: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()
        self._lock = threading.RLock()

    def reserve(self, size: int) -> bool:
        with self._lock:
            granted = size <= self.free
            self.free -= size * granted
            return granted

    def get(self, key: tuple[str, int]) -> np.ndarray | None:
        return self._pinned.get(key, self._recent.get(key))

    def put(self, key: tuple[str, int], block: np.ndarray) -> None:
        with self._lock:
            (self._pinned if self.reserve(len(block)) else self._recent)[key] = block
            recent = self._recent
            while (
                len(recent) > RECENT_BLOCKS or sum(map(len, recent.values())) > self._recent_bytes
            ):
                recent.popitem(last=False)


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

    def __init__(self, budget: Budget) -> None:
        self.budget, self.traffic = budget, Traffic()
        self.memory, self.disk = MemoryTier(budget.memory // 2), DiskTier(budget)
