"""Neighbour lists without some of their entries, read through the whole lists.

This takes two bits for each entry, where a copy would take 32.
"""

from __future__ import annotations

import numpy as np

from graphfill.runtime.budget import Budget, Spill
from graphfill.runtime.jit import kernel
from graphfill.store.relation import RemoteArray

STRIDE = 64  # one kept entry in this many has its address written down
BITS_SET = np.bitwise_count(np.arange(256, dtype=np.uint8))


class FilteredLists:
    """Call `append` for all of the entries in order, and then `finish`."""

    def __init__(self, lists: np.ndarray | RemoteArray, budget: Budget) -> None:
        self._lists, self._spills = lists, (Spill(budget), Spill(budget))
        self._entries = self._kept = 0
        self._unpacked = np.empty(0, bool)  # the flags that do not fill a byte yet

    def append(self, kept: np.ndarray) -> None:
        """Whether each of the next entries is kept."""
        addresses = self._entries + np.flatnonzero(kept)
        self._spills[1].append(addresses[-self._kept % STRIDE :: STRIDE])
        self._entries, self._kept = self._entries + len(kept), self._kept + len(addresses)
        flags = np.concatenate([self._unpacked, kept])
        packed, self._unpacked = np.split(flags, [len(flags) // 8 * 8])
        self._spills[0].append(np.packbits(packed, bitorder="little"))

    def finish(self) -> FilteredLists:
        self._spills[0].append(np.packbits(self._unpacked, bitorder="little"))
        self._bits, self._landmarks = (
            self._spills[0].array(np.uint8),
            self._spills[1].array(np.int64),
        )
        return self

    def take(self, entries: np.ndarray) -> np.ndarray:
        return self._lists.take(_select(self._bits, self._landmarks, entries))

    def whole(self) -> np.ndarray:
        return self.take(np.arange(self._kept))


@kernel
def _select(bits: np.ndarray, landmarks: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The position of each `ranks`-th set bit, counting on from the landmark before it."""
    positions = np.empty(len(ranks), np.int64)
    for i, rank in enumerate(ranks):
        landmark, to_skip = landmarks[rank // STRIDE], rank % STRIDE
        at = landmark // 8
        byte = np.int64(bits[at]) >> (landmark % 8) << (landmark % 8)
        while to_skip >= BITS_SET[byte]:
            to_skip -= BITS_SET[byte]
            at += 1
            byte = np.int64(bits[at])
        for _ in range(to_skip):
            byte &= byte - 1  # clears the lowest set bit
        positions[i] = 8 * at + BITS_SET[(byte & -byte) - 1]
    return positions
