"""Counter-based randomness: the n-th number of a stream is a hash of its key and of n.

There is no state to share or to restore, so any worker or thread can draw any number.
"""

from __future__ import annotations

import hashlib

import numpy as np

from graphfill.runtime.jit import kernel

Key = np.uint64

HALF = np.uint64(32)
LOW_HALF = np.uint64(0xFFFFFFFF)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def key(*parts: int | str | np.integer) -> Key:
    """The key of one random stream, such as `key(seed, "negatives", step)`."""
    text = "/".join(str(part) for part in parts)
    return np.uint64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()))


@kernel
def draw(stream: Key, counter: int | np.integer) -> Key:
    """64 random bits, by SplitMix64 (Steele et al. 2014). They also serve as a new key."""
    bits = stream + (np.uint64(counter) + np.uint64(1)) * GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def below(bits: Key, bound: int | np.integer) -> np.uint64:
    """A number from 0 up to `bound`, which must fit in 32 bits."""
    return ((bits >> HALF) * np.uint64(bound)) >> HALF


@kernel
def draw_each(stream: Key, counters: np.ndarray) -> np.ndarray:
    bits = np.empty(len(counters), np.uint64)
    for i, counter in enumerate(counters):
        bits[i] = draw(stream, counter)
    return bits


def shuffle(nodes: np.ndarray, stable_ids: np.ndarray, stream: Key) -> np.ndarray:
    """The nodes in a random order that depends neither on their order nor on the partitioning.

    It is the order of their hashes. An argsort of a hundred million takes half a minute, so each
    node is sorted along in its hash's low half, and then the few ties are put right.
    """
    packed = draw_each(stream, stable_ids[nodes])
    halves = packed.view(np.uint32)
    low, high = halves[::2], halves[1::2]
    low[:] = nodes
    packed.sort()
    shuffled, ties = low.astype(nodes.dtype), np.flatnonzero(high[1:] == high[:-1])
    ties = np.union1d(ties, ties + 1)
    tied = shuffled[ties]
    shuffled[ties] = tied[np.argsort(draw_each(stream, stable_ids[tied]))]
    return shuffled


def choose(candidates: np.ndarray, stream: Key, counters: np.ndarray) -> np.ndarray:
    """One candidate for each counter."""
    return candidates[draw_each(stream, counters) % np.uint64(len(candidates))]


def uniform(stream: Key, counters: np.ndarray) -> np.ndarray:
    """A float32 from 0 up to 1 for each counter."""
    return (draw_each(stream, counters) >> np.uint64(40)).astype(np.float32) / 2**24


def normal(stream: Key, counters: np.ndarray, width: int) -> np.ndarray:
    """[counters, width] standard normal numbers, by Box and Muller's transform."""
    cells = counters.astype(np.int64)[:, None] * width + np.arange(width)
    halves = draw_each(stream, cells.ravel()).view(np.uint32).astype(np.float32)
    radius = np.sqrt(-2 * np.log((halves[::2] + 1) / 2**32))
    return (radius * np.cos(halves[1::2] * (2 * np.pi / 2**32))).reshape(cells.shape)
