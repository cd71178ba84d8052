"""The scratch file that holds packs. Its pages are used again and again, since writing over a
page is several times as fast as adding one."""

from __future__ import annotations

import os
import threading
from itertools import count

import numpy as np

from graphfill.runtime.budget import Budget
from graphfill.runtime.direct import ALIGNMENT, DirectFile, aligned

PAGE_BYTES = (ALIGNMENT, 512 << 10)
PAGES = 1024  # at least, in the room, so that packs' half-empty last pages waste little of it
CACHE_LINE = 64


class PageFile:
    def __init__(self, budget: Budget, room: int) -> None:
        self.page_bytes = int(np.clip(room // PAGES // ALIGNMENT * ALIGNMENT, *PAGE_BYTES))
        self._budget, self._lock = budget, threading.Lock()
        self._file: DirectFile | None = None
        self._free: list[int] = []
        self._fresh = count()

    def write(self, buffer: np.ndarray) -> int:
        """Returns the page that holds it now."""
        with self._budget.on_disk():
            with self._lock:
                if not self._file:
                    with self._budget.scratch_file() as file:
                        self._file = DirectFile(file, os.O_RDWR)
                page = self._free.pop() if self._free else next(self._fresh)
            self._file.write(buffer, page * self.page_bytes)
        return page

    def read(self, pages: list[int]) -> np.ndarray:
        size, out = self.page_bytes, aligned(len(pages) * self.page_bytes)
        for index, page in enumerate(pages):
            assert self._file
            self._file.read_into(out[index * size :][:size], page * size)
        return out

    def release(self, pages: list[int]) -> None:
        with self._lock:
            self._free += pages


class Log:
    """Bytes that are appended to pages of the file. Call `flush` after the last."""

    def __init__(self, file: PageFile) -> None:
        self._file, self._buffer, self._size = file, aligned(file.page_bytes), 0
        self._pages: list[int] = []

    def append(self, data: np.ndarray) -> slice:
        """Returns where these bytes lie in `contents`."""
        span, page_bytes = slice(self._size, self._size + len(data)), self._file.page_bytes
        for part in (data, np.zeros(-len(data) % CACHE_LINE, np.uint8)):
            while len(part):
                at = self._size % page_bytes
                size = min(len(part), page_bytes - at)
                self._buffer[at : at + size], part = part[:size], part[size:]
                self._size += size
                if at + size == page_bytes:
                    self._pages.append(self._file.write(self._buffer))
        return span

    def flush(self) -> None:
        if self._size % self._file.page_bytes:
            self._pages.append(self._file.write(self._buffer))
        self._buffer = np.empty(0, np.uint8)

    def contents(self) -> np.ndarray:
        return self._file.read(self._pages)

    def release(self) -> None:
        pages, self._pages = self._pages, []
        self._file.release(pages)
