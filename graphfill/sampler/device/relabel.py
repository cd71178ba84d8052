"""Relabelling on a device."""

from __future__ import annotations

import threading

import torch
from torch import Tensor

UNSEEN = 2**31 - 1


class Relabeller(threading.local):
    """As `ops.relabel.relabel`. Each thread keeps a table with an entry for each of the nodes."""

    def __init__(self, nodes: int, device: torch.device) -> None:
        self._table = torch.full([nodes], UNSEEN, dtype=torch.int32, device=device)

    def __call__(self, first: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        # The table gets each node's least position, where first[i] has the position −1 − i.
        nodes = torch.cat([first.flip(0), more]).long()
        positions = torch.arange(-len(first), len(more), dtype=torch.int32, device=more.device)
        seen_at = self._table.scatter_reduce_(0, nodes, positions, "amin").index_select(0, more)
        self._table.index_fill_(0, nodes, UNSEEN)
        is_new = seen_at == positions[len(first) :]
        among_new = is_new.cumsum(0, dtype=torch.int32).index_select(0, seen_at.clamp(min=0))
        index = torch.where(seen_at < 0, ~seen_at, among_new + (len(first) - 1))
        return torch.cat([first, more[is_new]]), index
