"""A worker's place among the others."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

Item = TypeVar("Item")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    loader_threads: int = 1

    def share(self, items: np.ndarray) -> np.ndarray:
        """This worker's slice, which may be empty."""
        return items[
            len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size
        ]

    def gather(self, item: Item) -> list[Item]:
        """Every worker's item, by rank. All workers must call it."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        dist.all_gather_object(items, item)
        return items

    def move(self, record: Any) -> Any:
        """A copy of a record with its arrays as tensors on this worker's device."""
        if isinstance(record, np.ndarray | torch.Tensor):
            return torch.as_tensor(record).to(self.device, non_blocking=True)
        if isinstance(record, list):
            return [self.move(item) for item in record]
        if is_dataclass(record) and not isinstance(record, type):
            moved = {item.name: self.move(getattr(record, item.name)) for item in fields(record)}
            return replace(record, **moved)
        return record
