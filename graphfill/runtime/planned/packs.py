"""A task's request for rows, and its *pack*: those rows, put aside by a sweep until its turn."""

from __future__ import annotations

import copy
import pickle
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfill.runtime.planned.pages import Log, PageFile


@dataclass(frozen=True, eq=False)
class Source:
    """An array that is quick to read in order, and slow to read at random.

    Its rows come as anything that has `nbytes` and is sliced like a numpy array.
    """

    length: int
    row_bytes: float  # on average
    take: Callable[[np.ndarray], Any]
    merge: Callable[[Sequence[Any], np.ndarray], Any]  # as `runtime.sparse.merge_arrays`


class Room:
    """The bytes that packs may take in memory and on the local disk."""

    def __init__(self, file: PageFile, memory: int, disk: int) -> None:
        self.file, self.memory, self.disk = file, memory, disk
        self.size = memory + disk
        self.changed = threading.Condition()

    def has(self, size: int) -> bool:
        return size <= max(self.memory, self.disk)

    def add(self, memory: int, disk: int) -> None:
        with self.changed:
            self.memory, self.disk = self.memory + memory, self.disk + disk
            self.changed.notify_all()


def key_of(sources: Sequence[Source], ids: np.ndarray) -> Hashable:
    """Equal for equal requests."""
    return *sources, len(ids), hash(ids.tobytes())


@dataclass(frozen=True)
class _Written:
    """A piece on the disk: its pickle without its arrays, and where those lie in the file."""

    header: bytes
    spans: list[slice]

    @classmethod
    def to(cls, log: Log, rows: Any) -> _Written:
        arrays: list[pickle.PickleBuffer] = []
        header = pickle.dumps(rows, 5, buffer_callback=arrays.append)
        return cls(header, [log.append(np.frombuffer(array.raw(), np.uint8)) for array in arrays])

    def rows(self, contents: np.ndarray) -> Any:
        return pickle.loads(self.header, buffers=[contents[span].data for span in self.spans])


class Request:
    """The same rows of several sources. They come a *piece* at a time, in the ids' order."""

    def __init__(self, sources: Sequence[Source], ids: np.ndarray) -> None:
        self.sources, self.key = sources, key_of(sources, ids)
        self.sorted_ids = np.sort(ids)
        self.size = int(len(ids) * sum(source.row_bytes for source in sources))
        self._pieces: dict[Source, list[Any]] = {source: [] for source in sources}
        self._log: Log | None = None
        self.memory_bytes = self.disk_bytes = 0

    def append(self, source: Source, rows: Any, room: Room | None) -> None:
        """In memory if there is room, and otherwise on the disk if there is room there."""
        size = rows.nbytes
        if room and room.memory < size <= room.disk:
            self._log = self._log or Log(room.file)
            self._pieces[source].append(_Written.to(self._log, rows))
            self.disk_bytes += size
            room.add(0, -size)
            return
        # A copy, since a slice would keep all its span's rows until the last task's turn.
        self._pieces[source].append(copy.deepcopy(rows))
        if room:
            self.memory_bytes += size
            room.add(-size, 0)

    def finish(self) -> None:
        """Call it after the sweep. From then on, only the task has the ids."""
        if self._log:
            self._log.flush()
        self.sorted_ids = np.empty(0, np.int32)

    def answers(self, ids: np.ndarray) -> list[Any]:
        """Each source's rows for the request's `ids`, in their order."""
        positions = np.empty(len(ids), np.int32)
        positions[np.argsort(ids)] = np.arange(len(ids), dtype=np.int32)
        contents = self._log.contents() if self._log else np.empty(0, np.uint8)

        def loaded(pieces: list[Any]) -> list[Any]:
            return [p.rows(contents) if isinstance(p, _Written) else p for p in pieces]

        return [source.merge(loaded(self._pieces[source]), positions) for source in self.sources]

    def release(self, room: Room) -> None:
        self._pieces.clear()
        if self._log:
            self._log.release()
        room.add(self.memory_bytes, self.disk_bytes)
        self.memory_bytes = self.disk_bytes = 0
