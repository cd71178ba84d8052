"""Putting a graph's arrays in a new order of the nodes, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from graphfill.runtime.budget import Budget, Spill
from graphfill.runtime.maps import discard
from graphfill.runtime.pool import Threads
from graphfill.runtime.progress import tracked
from graphfill.runtime.sparse import offsets, spans, take_ragged
from graphfill.store.arrays import ArrayChunks
from graphfill.store.relation import inverse

MAX_BUCKETS = 64  # each is an open file


class Reordering:
    """An array past the budget would be read at random from the disk. So it is first dealt out
    into *buckets*, one for each range of the new order, and each of those is then put in order."""

    def __init__(self, order: np.ndarray, budget: Budget, consuming: bool = False) -> None:
        """If `consuming`, each result is read only once, and scratch files shrink as it is."""
        self.order, self.budget, self.consuming = order, budget, consuming
        self.is_identity = bool((order[1:] > order[:-1]).all())
        self._chunk, self._map = budget.chunk // 4, Threads(budget).map

    @cached_property
    def _new_ids(self) -> np.ndarray:
        return inverse(self.order)

    def offsets(self, indptr: np.ndarray) -> np.ndarray:
        """The CSR pointers in the new order."""
        return indptr if self.is_identity else offsets(np.diff(indptr)[self.order])

    def rows(self, array: np.ndarray) -> ArrayChunks:
        """An array with a row for each node."""
        return ArrayChunks(array, self._reordered(array, None, None))

    def lists(
        self, indptr: np.ndarray, items: np.ndarray, new_indptr: np.ndarray, nodes: bool = False
    ) -> ArrayChunks:
        """The entries of a CSR matrix. If they are `nodes`, they are renumbered too."""
        read = self._reordered(items, indptr, new_indptr)
        if nodes and not self.is_identity:
            return ArrayChunks(items, lambda: self._map(self._new_ids.take, zip(read())))
        return ArrayChunks(items, read)

    def _reordered(
        self, items: np.ndarray, indptr: np.ndarray | None, new_indptr: np.ndarray | None
    ) -> Callable[[], Iterator[np.ndarray]]:
        """Without CSR pointers, each node has one item."""
        if self.is_identity:
            return partial(self._in_chunks, items)
        if items.nbytes <= max(self.budget.largest, self._chunk):
            return partial(self._gather, items, indptr, self.order, new_indptr)
        size = max(self.budget.largest // 2, self._chunk, items.nbytes // MAX_BUCKETS)
        ranges = _spans(items, new_indptr, size)
        buckets = self._deal(items, indptr, [start for start, _ in ranges[1:]])

        def read() -> Iterator[np.ndarray]:
            for (start, stop), bucket in zip(ranges, buckets):
                # The bucket has these nodes in their old order.
                ranks = np.argsort(self.order[start:stop])
                if new_indptr is None:
                    yield from self._gather(bucket, None, inverse(ranks), None)
                else:
                    wanted = new_indptr[start : stop + 1] - new_indptr[start]
                    held = offsets(np.diff(wanted)[ranks])
                    yield from self._gather(bucket, held, inverse(ranks), wanted)
                self._done_with(bucket)

        return read

    def _in_chunks(self, items: np.ndarray) -> Iterator[np.ndarray]:
        for start, stop in _spans(items, None, self.budget.chunk):
            yield items[start:stop]
            self._done_with(items[:stop])

    def _gather(
        self,
        items: np.ndarray,
        indptr: np.ndarray | None,
        nodes: np.ndarray,
        new_indptr: np.ndarray | None,
    ) -> Iterator[np.ndarray]:
        calls = ((items, indptr, nodes[a:b]) for a, b in _spans(items, new_indptr, self._chunk))
        return self._map(_take, calls)

    def _deal(
        self, items: np.ndarray, indptr: np.ndarray | None, bounds: list[int]
    ) -> list[np.ndarray]:
        """The buckets. `bounds` are the new ids at which all but the first begin."""
        new_ids, on_disk = self._new_ids, replace(self.budget, memory=0)
        buckets = [Spill(on_disk) for _ in range(len(bounds) + 1)]

        def split(start: int, stop: int) -> list[np.ndarray]:
            bucket = np.searchsorted(bounds, new_ids[start:stop], "right").astype(np.uint8)
            nodes = start + np.argsort(bucket, kind="stable")
            cuts = offsets(np.bincount(bucket, minlength=len(buckets)))
            return [_take(items, indptr, nodes[a:b]) for a, b in pairwise(cuts)]

        chunks = _spans(items, indptr, self.budget.chunk)
        dealt = tracked("reordering", self._map(split, chunks), len(chunks))
        for pieces, (_, stop) in zip(dealt, chunks):
            for bucket, piece in zip(buckets, pieces):
                bucket.append(piece)
            self._done_with(items[: stop if indptr is None else indptr[stop]])
        return [bucket.array(items.dtype).reshape(-1, *items.shape[1:]) for bucket in buckets]

    def _done_with(self, array: np.ndarray) -> None:
        if self.consuming:
            discard(array)


def _spans(items: np.ndarray, indptr: np.ndarray | None, size: int) -> list[tuple[int, int]]:
    """The nodes in runs whose items take about `size` bytes."""
    step = max(1, size // max(1, items[:1].nbytes))
    if indptr is not None:
        return spans(indptr, step)
    return list(pairwise([*range(0, len(items), step), len(items)]))


def _take(items: np.ndarray, indptr: np.ndarray | None, nodes: np.ndarray) -> np.ndarray:
    if indptr is None:
        return items.take(nodes, 0)
    return take_ragged(indptr, items, nodes, offsets(indptr[nodes + 1] - indptr[nodes]))
