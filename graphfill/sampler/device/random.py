"""`runtime.random` and the search of `sampler.weighted`, for use in Triton kernels."""

from __future__ import annotations

import triton
import triton.language as tl

from graphfill.runtime.gpu_jit import Pointer, Tile


@triton.jit
def draw(key: Tile, counter: Tile) -> Tile:
    """The key may be signed, as torch passes it. The result is unsigned."""
    bits = (tl.cast(counter, tl.uint64) + 1) * tl.full([], 0x9E3779B97F4A7C15, tl.uint64)
    bits = bits + key.to(tl.int64).to(tl.uint64)
    bits = (bits ^ (bits >> 30)) * tl.full([], 0xBF58476D1CE4E5B9, tl.uint64)
    bits = (bits ^ (bits >> 27)) * tl.full([], 0x94D049BB133111EB, tl.uint64)
    return bits ^ (bits >> 31)


@triton.jit
def below(bits: Tile, bound: Tile) -> Tile:
    return ((bits >> 32) * bound.to(tl.uint64) >> 32).to(tl.int64)


@triton.jit
def fraction(bits: Tile) -> Tile:
    return (bits >> 11).to(tl.float64) * 2.0**-53


@triton.jit
def total_weight(cumulative: Pointer, degree: Tile) -> Tile:
    """Of a list, where `cumulative` points at its start. That of an empty one is 1."""
    return tl.load(cumulative + degree - 1, degree > 0, 1)


@triton.jit
def search(cumulative: Pointer, degree: Tile, point: Tile, depth: Tile) -> tuple[Tile, Tile, Tile]:
    """The offset in a list of the entry that holds the point, where its interval begins, and its
    length. `depth` halvings must be enough for the longest list."""
    offset, left = tl.zeros(point.shape, tl.int64), degree
    for _ in range(depth):
        half = left // 2
        offset += tl.where(tl.load(cumulative + offset + half - 1, half > 0, 0) <= point, half, 0)
        left -= half
    low = tl.load(cumulative + offset - 1, offset > 0, 0)
    return offset, low, tl.load(cumulative + offset, degree > 0, 1) - low
