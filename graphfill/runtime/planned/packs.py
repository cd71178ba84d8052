"""A task's request for rows, and its *pack*: those rows, put aside by a sweep until its turn."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from graphfill.runtime.budget import Budget


@dataclass(frozen=True, eq=False)
class Source:
    """An array that is quick to read in order, and slow to read at random.

    Its rows come as anything that has `nbytes` and is indexed like a numpy array.
    """

    length: int
    row_bytes: float  # on average
    take: Callable[[np.ndarray], Any]
    merge: Callable[[Sequence[Any], np.ndarray], Any]  # as `runtime.sparse.merge_arrays`


class Room:
    """The bytes that packs may take in memory and on the local disk."""

    def __init__(self, budget: Budget, memory: int, disk: int) -> None:
        self.budget, self.memory, self.disk = budget, memory, disk
        self.size = memory + disk
        self.changed = threading.Condition()

    def has(self, size: int) -> bool:
        return size <= max(self.memory, self.disk)

    def add(self, memory: int, disk: int) -> None:
        with self.changed:
            self.memory, self.disk = self.memory + memory, self.disk + disk
            self.changed.notify_all()


class Request:
    """The same rows of several sources. They come a *piece* at a time, in the ids' order."""

    def __init__(self, sources: Sequence[Source], ids: np.ndarray) -> None:
        self.sources, self._ids = list(sources), ids
        order = np.argsort(ids)
        self.sorted_ids, self._positions = ids[order], np.empty(len(ids), np.int32)
        self._positions[order] = np.arange(len(ids), dtype=np.int32)
        self.size = int(len(ids) * sum(source.row_bytes for source in sources))
        # Each piece is its rows, or their offset in the file.
        self._pieces: dict[Source, list[Any]] = {source: [] for source in sources}
        self._file: IO[bytes] | None = None
        self._memory = self._disk = 0

    def is_for(self, sources: Sequence[Source], ids: np.ndarray) -> bool:
        return self.sources == list(sources) and np.array_equal(self._ids, ids)

    def append(self, source: Source, rows: Any, room: Room | None) -> None:
        """In memory if there is room, and otherwise on the disk if there is room there."""
        size = rows.nbytes
        if room and room.memory < size <= room.disk:
            with room.budget.on_disk():
                self._file = self._file or room.budget.scratch_file()
                self._pieces[source].append(self._file.tell())
                pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            self._disk += size
            room.add(0, -size)
            return
        self._pieces[source].append(rows)
        if room:
            self._memory += size
            room.add(-size, 0)

    def answers(self) -> list[Any]:
        """Each source's rows, in the order that they were asked for."""
        return [
            source.merge([self._load(piece) for piece in self._pieces[source]], self._positions)
            for source in self.sources
        ]

    def release(self, room: Room) -> None:
        self._pieces.clear()
        if self._file:
            self._file.close()
        room.add(self._memory, self._disk)
        self._memory = self._disk = 0

    def _load(self, piece: Any) -> Any:
        if not isinstance(piece, int):
            return piece
        assert self._file
        self._file.seek(piece)
        return pickle.load(self._file)  # the file has no name, so only this process can write it
