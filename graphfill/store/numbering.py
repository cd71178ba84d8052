"""Numbering ids, or a column's values, a chunk at a time.

Arrow's hash tables will not do, since they last for only one call.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphfill.errors import InputError
from graphfill.runtime.budget import Budget
from graphfill.runtime.jit import AHEAD, kernel, prefetch_item
from graphfill.store.relation import MAX_NODES

HASHED = np.uint64(1 << 63)  # a key without this bit is a whole number, and stands for one id alone
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MAX_LOAD = 0.7  # the fraction of slots past which the table grows


@dataclass(frozen=True)
class HashedIds:
    """Ids, each with a key that is never 0. Any worker can make these."""

    keys: np.ndarray  # [ids] uint64
    bounds: np.ndarray  # [ids + 1] int64, into the text
    text: np.ndarray  # uint8

    @classmethod
    def of(cls, ids: pa.LargeStringArray) -> HashedIds:
        _, bounds, text = ids.buffers()
        bounds = np.frombuffer(bounds, np.int64)[ids.offset :][: len(ids) + 1]
        text = np.frombuffer(text or b"", np.uint8)
        bounds.flags.writeable = text.flags.writeable = False  # one compiled form serves all
        return cls(_keys(bounds, text), bounds, text)


class Numbering:
    """Gives each distinct id the next number."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self.count = budget, 0
        self._slots = np.zeros((1 << 10, 2), np.uint64)  # key, number
        self._bounds = np.zeros(1, np.int64)
        self._text = np.zeros(0, np.uint8)

    def number(self, ids: HashedIds) -> np.ndarray:
        out, done = np.empty(len(ids.keys), np.int32), 0
        self._bounds = self._grown(self._bounds, self.count + len(out) + 1)
        self._text = self._grown(
            self._text, self._bounds[self.count] + ids.bounds[-1] - ids.bounds[0]
        )
        while True:
            capacity = min(int(MAX_LOAD * len(self._slots)), MAX_NODES)
            done, self.count = _number(
                ids.keys,
                ids.bounds,
                ids.text,
                done,
                self._slots,
                self._bounds,
                self._text,
                self.count,
                capacity,
                out,
            )
            if done == len(out):
                return out
            if capacity == MAX_NODES:
                raise InputError(
                    f"The tables have more than {MAX_NODES:,} ids, which is the limit."
                )
            old = self._slots
            self._slots = self._budget.zeros((2 * len(self._slots), 2), np.uint64)
            _rehash(old, self._slots)

    def ids(self) -> pa.LargeStringArray:
        """Those seen so far, by number."""
        buffers = map(pa.py_buffer, (self._bounds, self._text))
        return pa.LargeStringArray.from_buffers(self.count, *buffers)

    def _grown(self, array: np.ndarray, size: int) -> np.ndarray:
        if size <= len(array):
            return array
        grown = self._budget.zeros(int(size * 1.5), array.dtype)
        grown[: len(array)] = array
        return grown


@kernel
def in_order_met(numbers: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Mark these numbers as `seen`, and return the new ones in order of first occurrence."""
    new, count = np.empty(len(numbers) + 1, np.int32), 0
    for number in numbers:
        new[count] = number
        count += not seen[np.uint32(number)]
        seen[np.uint32(number)] = True
    return new[:count].copy()


@kernel
def _keys(bounds: np.ndarray, text: np.ndarray) -> np.ndarray:
    keys = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(keys)):
        positions = range(np.uint64(bounds[i]), np.uint64(bounds[i + 1]))
        key, digits = np.uint64(1), len(positions) <= 18  # the leading 1 tells 007 from 7
        for position in positions:
            digit = np.uint8(text[position] - ord("0"))
            key, digits = key * np.uint64(10) + digit, digits & bool(digit < 10)
        if not digits:
            for position in positions:
                key = (key ^ key >> np.uint64(29) ^ text[position]) * GOLDEN
            key |= HASHED
        keys[i] = key
    return keys


@kernel
def _first_slot(key: np.uint64, slots: np.ndarray) -> np.uint64:
    return (key * GOLDEN >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)


@kernel
def _number(
    keys: np.ndarray,
    bounds: np.ndarray,
    text: np.ndarray,
    done: int,
    slots: np.ndarray,
    known_bounds: np.ndarray,
    known_text: np.ndarray,
    count: int,
    capacity: int,
    out: np.ndarray,
) -> tuple[int, int]:
    """From id `done` on, until all are numbered or `capacity` are known. Returns both counts."""
    mask = np.uint64(len(slots) - 1)
    for i in range(done, len(keys)):
        prefetch_item(slots, np.uint64(2) * _first_slot(keys[min(i + AHEAD, len(keys) - 1)], slots))
        key, slot = keys[i], _first_slot(keys[i], slots)
        while slots[slot, 0]:
            if slots[slot, 0] == key:
                number = np.int64(slots[slot, 1])
                if key < HASHED or _same(text, bounds, i, known_text, known_bounds, number):
                    break
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 0]:
            if count == capacity:
                return i, count
            size = bounds[i + 1] - bounds[i]
            for k in range(size):
                known_text[known_bounds[count] + k] = text[bounds[i] + k]
            known_bounds[count + 1] = known_bounds[count] + size
            slots[slot, 0], slots[slot, 1] = key, count
            count += 1
        out[i] = slots[slot, 1]
    return len(keys), count


@kernel
def _same(
    text: np.ndarray,
    bounds: np.ndarray,
    i: int,
    other: np.ndarray,
    other_bounds: np.ndarray,
    j: np.int64,
) -> bool:
    size = bounds[i + 1] - bounds[i]
    same = size == other_bounds[j + 1] - other_bounds[j]
    for k in range(size * same):
        same &= text[np.uint64(bounds[i] + k)] == other[np.uint64(other_bounds[j] + k)]
    return same


@kernel
def _rehash(old: np.ndarray, slots: np.ndarray) -> None:
    for position in range(len(old)):
        if old[position, 0]:
            slot = _first_slot(old[position, 0], slots)
            while slots[slot, 0]:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = old[position, 0], old[position, 1]
