"""Reading a stored array. No byte is used before its block has passed its checksum."""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from functools import cached_property
from typing import IO

import numpy as np

from graphfill.errors import InputError
from graphfill.runtime.direct import DirectFile
from graphfill.runtime.files.location import Location
from graphfill.runtime.jit import kernel
from graphfill.runtime.maps import advise_huge_pages
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.sparse import offsets
from graphfill.store.arrays import BLOCK_BYTES, MANIFEST_NAME, ArraySpec
from graphfill.store.cache import LOCK_STRIPES, Caches, Copy

READERS = 6  # blocks that are fetched at once
HUGE_PAGES = 16 << 20  # bytes; a smaller array gains nothing from them
FEW_RUNS = 4
ATTEMPTS = 4  # for a block that comes short or damaged


class StoredArray:
    """A file on the local disk is mapped if the free memory holds it, and otherwise read block by
    block. One in a bucket is first copied to the local disk, if the cache has room."""

    def __init__(self, file: Location, spec: ArraySpec, caches: Caches) -> None:
        self.file, self.spec, self.caches = file, spec, caches
        self._name = f"{file.parent.name}-{file.name}"
        self._verified = np.zeros(len(spec.checksums), bool)  # checked, and in the map
        self._locks = [threading.Lock() for _ in range(min(LOCK_STRIPES, len(self._verified)))]
        self._latest = 0  # the block last fetched
        self._mapped_bytes = self._disk_bytes = 0  # that the caches have granted it

    def __len__(self) -> int:
        return self.spec.shape[0]

    @property
    def is_local(self) -> bool:
        return self.file.is_local

    def cached(
        self, rows: range | None = None, hot: bool = False, on_disk: bool = True
    ) -> np.ndarray | None:
        """Some rows, or all, as one read-only array that stays in memory. None if there is no room.

        A `hot` array will be read at random. It is copied if the budget allows, since memory has
        huge pages and a mapped file may not, which makes such reads half again as fast. Without
        `on_disk`, it takes nothing of the disk cache unless that holds the whole graph.
        """
        start, stop, _ = self._extent(rows)
        if start == stop:
            return self._typed(np.empty(0, np.uint8))
        if hot and stop - start > HUGE_PAGES and self.caches.reserve_copy(stop - start):
            return self._copied(rows, np.empty(stop - start, np.uint8))
        may_map = (on_disk or self._stays_on_disk) and self.reserve_disk(rows)
        if may_map and self._reserve_map(rows):
            if self._raw is not None and stop - start > HUGE_PAGES:
                advise_huge_pages(self._raw)
            if (mapped := self._mapped(rows)) is not None:
                return mapped
        if self.caches.reserve_copy(stop - start):
            return self._copied(rows, np.empty(stop - start, np.uint8))
        return None

    def whole(self, rows: range | None = None) -> np.ndarray:
        """Some rows, or all, mapped whatever memory is free. A disk cache that is too small for
        the graph is left to the planner, unless workers share it: they go to scratch space."""
        start, stop, _ = self._extent(rows)
        shared = self._stays_on_disk or self.caches.budget.local_workers > 1
        may_map = start < stop and shared and self.reserve_disk(rows)
        if may_map and (mapped := self._mapped(rows)) is not None:
            return mapped
        return self._copied(rows, self.caches.budget.zeros(stop - start, np.uint8))

    def reserve_disk(self, rows: range | None = None) -> bool:
        """Whether these rows are on the local disk, or will stay there once they are fetched."""
        if self.is_local:
            return True
        more = self._machine_bytes(rows) - self._disk_bytes
        if more > 0 and not self.caches.disk.allowance.reserve(more):
            return False
        self._disk_bytes += max(more, 0)
        return True

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.take_ranges(rows, np.ones(len(rows), np.int64))

    def take_ranges(self, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`counts[i]` rows from each `firsts[i]`, end to end. Two runs are equal or disjoint.

        Each block is read once, however many of the runs it holds.
        """
        width, step = self.spec.row_bytes, self.spec.block_bytes
        targets = offsets(counts) * width
        out = np.empty(targets[-1], np.uint8)
        order = np.flatnonzero(counts)
        order = order[np.argsort(firsts[order])]
        starts = firsts[order].astype(np.int64) * width
        stops, targets = starts + counts[order] * width, targets[order]

        edges = np.arange(len(self._verified)) * step
        lows = stops.searchsorted(edges, "right")
        highs = starts.searchsorted(edges + step)
        blocks = np.flatnonzero(lows < highs)
        # Threads that sweep at the same time start at the same block, and so share their fetches.
        blocks = np.roll(blocks, -blocks.searchsorted(self._latest))
        # A page fault for each of a few runs is quicker than reading their whole block.
        fits = self._mapped_bytes or self.spec.size <= self.caches.memory.free
        swept = np.zeros(len(edges), bool) if fits else (highs - lows > FEW_RUNS) | ~self._verified
        for block, raw in self._each(blocks.tolist(), swept):
            inside = slice(lows[block], highs[block])
            _copy_runs(raw, block * step, starts[inside], stops[inside], targets[inside], out)
        return out.view(self.spec.dtype).reshape(-1, *self.spec.shape[1:])

    def verify(self) -> None:
        """Check the stored bytes themselves, and not a cache's."""
        self._check_size()
        for _ in prefetch(self._fetch, range(len(self._verified)), READERS):
            pass

    @property
    def _stays_on_disk(self) -> bool:
        return self.is_local or bool(self._disk_bytes) or self.caches.disk_holds_graph

    def _machine_bytes(self, rows: range | None) -> int:
        """What these rows take, with those that this machine's other workers hold."""
        start, stop, _ = self._extent(rows)
        return min(self.spec.size, (stop - start) * self.caches.budget.local_workers)

    def _reserve_map(self, rows: range | None) -> bool:
        more = self._machine_bytes(rows) - self._mapped_bytes
        if more > 0 and not self.caches.memory.reserve(more):
            return False
        self._mapped_bytes += max(more, 0)
        return True

    def _mapped(self, rows: range | None) -> np.ndarray | None:
        """None if the disk cache fails to keep them."""
        start, stop, blocks = self._extent(rows)
        if self._raw is None:
            return None
        with closing(self._each(blocks)) as loaded:
            is_whole = all(self._verified[block] for block, _ in loaded)
        return self._typed(self._raw[start:stop]) if is_whole else None

    def _each(
        self, blocks: Sequence[int], swept: np.ndarray | None = None
    ) -> Generator[tuple[int, np.ndarray], None, None]:
        """The blocks that `swept` marks are read past the page cache."""
        direct = np.zeros(len(self._verified), bool) if swept is None else swept

        def read(block: int) -> tuple[int, np.ndarray]:
            return block, self._block(block, direct[block])

        _ = (
            self._raw,
            self._raw is not None and direct.any() and self._direct,
        )  # opened by one thread
        waits = np.count_nonzero((direct | ~self._verified)[blocks])
        return prefetch(read, blocks, READERS if waits > 1 else 0)

    def _block(self, block: int, direct: bool) -> np.ndarray:
        recent = self.caches.recent
        with self._locks[block % LOCK_STRIPES]:
            if not self._verified[block]:
                if (raw := recent.get((self._name, block))) is None:
                    raw = self._load(block, direct)
                if not self._verified[block]:
                    recent.put((self._name, block), raw)
                return raw
        return self._from_disk(block, direct)

    def _from_disk(self, block: int, direct: bool) -> np.ndarray:
        span = self._span(block)
        if direct:
            self.caches.traffic.count("disk", span.stop - span.start)
            return self._direct.read(span)
        assert self._raw is not None
        return self._raw[span]

    def _load(self, block: int, direct: bool) -> np.ndarray:
        span, copy = self._span(block), self._copy
        with copy.locked(block) if copy else nullcontext():
            if copy and copy.holds(span, self.spec.checksums[block]):
                self.caches.traffic.count("disk", span.stop - span.start)
                self._verified[block] = True
                return copy.raw[span]
            raw = self._fetch(block, direct)
            self._verified[block] = (
                self._stays_on_disk and copy.keep(span, raw) if copy else self.is_local
            )
            return raw

    def _fetch(self, block: int, direct: bool = False) -> np.ndarray:
        file, self._latest = self.file, block
        for attempt in range(1 if file.is_local else ATTEMPTS):
            time.sleep(0.1 * (2**attempt - 1))
            raw = self._from_disk(block, direct) if file.is_local else self._get(self._span(block))
            if zlib.crc32(raw.data) == self.spec.checksums[block]:
                return raw
        self._check_size()
        raise self._damaged(f"block {block} fails its checksum")

    def _get(self, span: slice) -> np.ndarray:
        file = self.file
        try:
            data = file.read_range(span.start, span.stop)
        except FileNotFoundError:
            raise self._damaged("it is missing") from None
        self.caches.traffic.count("bucket", len(data))
        return np.frombuffer(data, np.uint8)

    @cached_property
    def _copy(self) -> Copy | None:
        return None if self.file.is_local else self.caches.disk.open(self._name, self.spec.size)

    @cached_property
    def _raw(self) -> np.ndarray | None:
        """The whole array's bytes, of which only the verified blocks may be read."""
        if not self.spec.size:
            return None
        self._check_size()
        if not self.file.is_local:
            return self._copy.raw if self._copy else None
        with self.file.open() as stream:
            return np.asarray(np.memmap(stream, mode="r"))

    @cached_property
    def _direct(self) -> DirectFile:
        if self._copy:
            return self._copy.direct()
        with self.file.open() as stream:
            return DirectFile(stream)

    def _copied(self, rows: range | None, out: np.ndarray) -> np.ndarray:
        start, stop, blocks = self._extent(rows)
        starts, stops, targets = np.array([[start], [stop], [0]])
        for block, raw in self._each(blocks):
            _copy_runs(raw, block * self.spec.block_bytes, starts, stops, targets, out)
        return self._typed(out)

    def _extent(self, rows: range | None) -> tuple[int, int, range]:
        """Their first byte, their last plus one, and their blocks."""
        rows = range(len(self)) if rows is None else rows
        step = self.spec.block_bytes
        start = rows.start * self.spec.row_bytes
        stop = rows.stop * self.spec.row_bytes
        return start, stop, range(start // step, -(-stop // step))

    def _span(self, block: int) -> slice:
        step = self.spec.block_bytes
        return slice(block * step, min((block + 1) * step, self.spec.size))

    def _typed(self, raw: np.ndarray) -> np.ndarray:
        array = raw.view(self.spec.dtype).reshape(-1, *self.spec.shape[1:])
        array.flags.writeable = False
        return array

    def _check_size(self) -> None:
        if (details := self.file.details()) is None:
            raise self._damaged("it is missing")
        if details["size"] != self.spec.size:
            raise self._damaged(f"it has {details['size']} bytes instead of {self.spec.size}")

    def _damaged(self, why: str) -> InputError:
        if not (self.file.parent / MANIFEST_NAME).exists():  # it is removed first
            return InputError(
                f"{self.file} is gone: the graph was replaced or removed while it was read. "
                "Repeat the command, or import again with --overwrite."
            )
        return InputError(
            f"{self.file} is damaged: {why}. Restore it, or import again with --overwrite."
        )


class ComputedArray(StoredArray):
    """An array that this process has computed, and reads like a stored one."""

    is_local = True

    def __init__(self, array: np.ndarray, caches: Caches, file: IO[bytes] | None = None) -> None:
        """`file` is the scratch file that it is mapped from, if it is to be swept."""
        unchecked = [0] * -(-array.nbytes // BLOCK_BYTES)
        spec = ArraySpec(array.dtype.str, list(array.shape), BLOCK_BYTES, unchecked)
        super().__init__(Location.of(caches.budget.folder), spec, caches)
        self._raw, self._verified[:] = array.reshape(-1).view(np.uint8), True
        if file:
            self._direct = DirectFile(file)
        else:
            self._mapped_bytes = array.nbytes


@kernel
def _copy_runs(
    block: np.ndarray,
    base: int,
    starts: np.ndarray,
    stops: np.ndarray,
    targets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy what a block, whose first byte is `base`, holds of each run of bytes."""
    for start, stop, target in zip(starts, stops, targets):
        first = max(start, base)
        source = block[first - base : stop - base]
        destination = out[target + first - start :]
        for k in range(len(source)):
            destination[k] = source[k]
