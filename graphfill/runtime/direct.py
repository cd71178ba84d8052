"""Direct I/O, which leaves the page cache to the neighbour lists and spares the processor."""

from __future__ import annotations

import os
import weakref
from typing import IO

import numpy as np

from graphfill.runtime.buffers import reused

ALIGNMENT = 4096  # of a direct transfer's offset, length and buffer


class DirectFile:
    """Where the system has no direct I/O, this is the ordinary kind."""

    def __init__(self, file: IO[bytes], access: int = os.O_RDONLY) -> None:
        try:
            self._descriptor = os.open(f"/proc/self/fd/{file.fileno()}", access | os.O_DIRECT)
        except (AttributeError, OSError):
            self._descriptor = os.dup(file.fileno())
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def read(self, span: slice) -> np.ndarray:
        """Past the file's end, the result is short."""
        skipped = span.start % ALIGNMENT
        size, done = skipped + span.stop - span.start, 0
        buffer = _aligned(size)
        while done < size:  # one call reads at most 2 GB
            count = os.preadv(self._descriptor, [buffer[done:].data], span.start - skipped + done)
            done += count
            if not count or count % ALIGNMENT:
                break
        return buffer[skipped : min(size, done)]


class DirectLog(DirectFile):
    """A scratch file that is appended to, through a buffer of `buffer_bytes`."""

    def __init__(self, file: IO[bytes], buffer_bytes: int) -> None:
        super().__init__(file, os.O_RDWR)
        self._buffer, self.size = _aligned(buffer_bytes), 0

    def append(self, data: np.ndarray) -> slice:
        """Returns where these bytes lie. Each array starts on a cache line."""
        span = slice(self.size, self.size + len(data))
        for part in (data, np.zeros(-len(data) % 64, np.uint8)):
            while len(part):
                at = self.size % len(self._buffer)
                count = min(len(part), len(self._buffer) - at)
                self._buffer[at : at + count], part = part[:count], part[count:]
                self.size += count
                if at + count == len(self._buffer):
                    self._write_buffer(self.size - len(self._buffer))
        return span

    def contents(self) -> np.ndarray:
        if pending := self.size % len(self._buffer):
            self._write_buffer(self.size - pending)
        return self.read(slice(0, self.size))

    def _write_buffer(self, offset: int) -> None:
        done = 0
        while done < len(self._buffer):  # after a short write, the next reports the full disk
            done += os.pwrite(self._descriptor, self._buffer[done:].data, offset + done)


def _aligned(size: int) -> np.ndarray:
    """A buffer of at least this size."""
    size = -(-size // ALIGNMENT) * ALIGNMENT
    buffer = reused((size + ALIGNMENT,), np.uint8)
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size]
