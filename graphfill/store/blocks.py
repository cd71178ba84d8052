"""Reading a stored array. No byte is used before its block has passed its checksum."""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from functools import cached_property

import numpy as np

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location
from graphfill.runtime.jit import kernel
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.sparse import offsets
from graphfill.store.arrays import BLOCK_BYTES, MANIFEST_NAME, ArraySpec
from graphfill.store.cache import LOCK_STRIPES, Caches, Copy

READERS = 6  # blocks that are fetched at once
HUGE_PAGES = 16 << 20  # bytes; a smaller array gains nothing from them
ATTEMPTS = 4  # for a block that comes short or damaged


class StoredArray:
    """A local file is mapped. One in a bucket comes block by block through the caches."""

    def __init__(self, file: Location, spec: ArraySpec, caches: Caches) -> None:
        self.file, self.spec, self._caches = file, spec, caches
        self._name = f"{file.parent.name}-{file.name}"
        self._verified = np.zeros(len(spec.checksums), bool)  # checked, and in the map
        self._locks = [threading.Lock() for _ in range(min(LOCK_STRIPES, len(self._verified)))]
        self._latest = 0  # the block last fetched

    def __len__(self) -> int:
        return self.spec.shape[0]

    @property
    def is_local(self) -> bool:
        return self.file.is_local

    def held(self, rows: range | None = None, hot: bool = False) -> np.ndarray | None:
        """Some rows, or all, as one read-only array. None if no cache has room for them.

        A `hot` array will be read at random. It is copied if the budget allows, since memory has
        huge pages and a mapped file does not, which makes such reads half again as fast.
        """
        start, stop, blocks = self._extent(rows)
        if start == stop:
            return self._typed(np.empty(0, np.uint8))
        if hot and stop - start > HUGE_PAGES and self._caches.memory.reserve(stop - start):
            return self._copied(rows, np.empty(stop - start, np.uint8))
        if self._raw is not None:
            with closing(self._each(blocks, keep=False)) as loaded:
                if all(self._verified[block] for block, _ in loaded):
                    return self._typed(self._raw[start:stop])
        if self._caches.memory.reserve(stop - start):
            return self._copied(rows, np.empty(stop - start, np.uint8))
        return None

    def whole(self, rows: range | None = None) -> np.ndarray:
        """As `held`, but if no cache has room, it is copied into scratch space."""
        if (held := self.held(rows)) is not None:
            return held
        start, stop, _ = self._extent(rows)
        return self._copied(rows, self._caches.budget.zeros(stop - start, np.uint8))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.runs(rows, np.ones(len(rows), np.int64))

    def runs(self, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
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
        for block, raw in self._each(blocks.tolist(), keep=True):
            inside = slice(lows[block], highs[block])
            _copy_runs(raw, block * step, starts[inside], stops[inside], targets[inside], out)
        return out.view(self.spec.dtype).reshape(-1, *self.spec.shape[1:])

    def verify(self) -> None:
        """Check the stored bytes themselves, and not a cache's."""
        self._check_size()
        for _ in prefetch(self._fetch, range(len(self._verified)), READERS):
            pass

    def _each(
        self, blocks: Sequence[int], keep: bool
    ) -> Generator[tuple[int, np.ndarray], None, None]:
        def read(block: int) -> tuple[int, np.ndarray]:
            return block, self._block(block, keep)

        _ = self._raw  # opened by one thread
        return prefetch(
            read, blocks, READERS if np.count_nonzero(~self._verified[blocks]) > 1 else 0
        )

    def _block(self, block: int, keep: bool) -> np.ndarray:
        """With `keep`, a block for which the disk has no room may stay in memory."""
        span, memory = self._span(block), self._caches.memory
        with self._locks[block % LOCK_STRIPES]:
            if not self._verified[block]:
                if (raw := memory.get((self._name, block))) is not None:
                    return raw
                raw = self._load(block)
                if not self._verified[block]:
                    if keep:
                        memory.put((self._name, block), raw)
                    return raw
        assert self._raw is not None
        return self._raw[span]

    def _load(self, block: int) -> np.ndarray:
        span, copy = self._span(block), self._copy
        with copy.locked(block) if copy else nullcontext():
            if copy and copy.holds(span, self.spec.checksums[block]):
                self._caches.traffic.count("disk", span.stop - span.start)
                self._verified[block] = True
                return copy.raw[span]
            raw = self._fetch(block)
            self._verified[block] = copy.keep(span, raw) if copy else self.file.is_local
            return raw

    def _fetch(self, block: int) -> np.ndarray:
        file, span, self._latest = self.file, self._span(block), block
        for attempt in range(1 if file.is_local else ATTEMPTS):
            time.sleep(0.1 * (2**attempt - 1))
            raw = self._raw[span] if file.is_local and self._raw is not None else self._get(span)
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
        self._caches.traffic.count("bucket", len(data))
        return np.frombuffer(data, np.uint8)

    @cached_property
    def _copy(self) -> Copy | None:
        return None if self.file.is_local else self._caches.disk.open(self._name, self.spec.size)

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

    def _copied(self, rows: range | None, out: np.ndarray) -> np.ndarray:
        start, stop, blocks = self._extent(rows)
        starts, stops, targets = np.array([[start], [stop], [0]])
        for block, raw in self._each(blocks, keep=False):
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
    """An array that was computed from a stored one, and is read like one."""

    is_local = True

    def __init__(self, array: np.ndarray, source: StoredArray) -> None:
        unchecked = [0] * -(-array.nbytes // BLOCK_BYTES)
        spec = ArraySpec(array.dtype.str, list(array.shape), BLOCK_BYTES, unchecked)
        super().__init__(source.file, spec, source._caches)
        self._raw, self._verified[:] = array.reshape(-1).view(np.uint8), True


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
