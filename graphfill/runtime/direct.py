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
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, span: slice) -> np.ndarray:
        """Past the file's end, the result is short."""
        skipped = span.start % ALIGNMENT
        size = skipped + span.stop - span.start
        buffer = aligned(size)
        return buffer[skipped : min(size, self.read_into(buffer, span.start - skipped))]

    def read_into(self, buffer: np.ndarray, offset: int) -> int:
        """The buffer must come from `aligned`. Returns how many bytes came."""
        return os.preadv(self._descriptor, [buffer.data], offset)

    def write(self, buffer: np.ndarray, offset: int) -> None:
        done = 0
        while done < len(buffer):  # after a short write, the next reports the full disk
            done += os.pwrite(self._descriptor, buffer[done:].data, offset + done)


def aligned(size: int) -> np.ndarray:
    """A buffer of at least this size."""
    size = -(-size // ALIGNMENT) * ALIGNMENT
    buffer = reused((size + ALIGNMENT,), np.uint8)
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size]
