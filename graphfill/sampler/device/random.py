"""`runtime.random` on tensors. torch has no unsigned arithmetic, but int64 has the same bits."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from graphfill.runtime.random import GOLDEN, Key


def signed(bits: Key | int) -> int:
    return int(np.uint64(bits).view(np.int64))


def shifted(bits: Tensor, count: int) -> Tensor:
    """To the right, with zeros coming in."""
    return (bits >> count) & ((1 << (64 - count)) - 1)


def draw(keys: Tensor | int, counters: Tensor) -> Tensor:
    bits = keys + (counters.long() + 1) * signed(GOLDEN)
    bits = (bits ^ shifted(bits, 30)) * signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ shifted(bits, 27)) * signed(0x94D049BB133111EB)
    return bits ^ shifted(bits, 31)


def below(bits: Tensor, bounds: Tensor | int) -> Tensor:
    return (shifted(bits, 32) * bounds) >> 32


def fraction(bits: Tensor) -> Tensor:
    """As `weighted.fraction`."""
    return shifted(bits, 11).double() * 2.0**-53
