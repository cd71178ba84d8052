"""Reading a local file past the page cache, which a sweep would fill with what it reads once."""

from __future__ import annotations

import os
import weakref
from typing import IO

import numpy as np

from graphfill.runtime.buffers import reused

ALIGNMENT = 4096  # of a direct read's offset, length and buffer


class DirectFile:
    """Where the system has no direct reads, these are ordinary ones."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._descriptor = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY | os.O_DIRECT)
        except (AttributeError, OSError):
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, span: slice) -> np.ndarray:
        """Past the file's end, fewer bytes come."""
        skipped = span.start % ALIGNMENT
        size = skipped + span.stop - span.start
        padded = -(-size // ALIGNMENT) * ALIGNMENT
        buffer = reused((padded + ALIGNMENT,), np.uint8)
        buffer = buffer[-buffer.ctypes.data % ALIGNMENT :][:padded]
        count = os.preadv(self._descriptor, [buffer.data], span.start - skipped)
        return buffer[skipped : min(size, count)]
