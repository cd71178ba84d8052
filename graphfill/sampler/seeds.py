"""Which nodes are held out, and which are the seeds of each step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphfill.config import TrainConfig
from graphfill.runtime.random import key, shuffle


@dataclass(frozen=True)
class Split:
    """Three disjoint groups of nodes, each in a random order that no partitioning changes."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def draw(
        cls, nodes: np.ndarray, stable_ids: np.ndarray, shares: Sequence[float], seed: int
    ) -> Split:
        order = shuffle(nodes, stable_ids, key(seed, "split")).astype(np.int32)
        train, validation, test = split_points(len(order), shares)
        return cls(order[:train], order[validation:test], order[test:])


def split_points(count: int, shares: Sequence[float]) -> tuple[int, int, int]:
    """Where training ends, and where validation and test begin. The test items come off the far
    end, so they stay put when the other shares change."""
    validation, test = (round(share * count) for share in shares[1:])
    end = max(0, count - validation - test)
    return end if sum(shares) > 0.9999 else min(end, round(shares[0] * count)), end, count - test


def default_batch_size(training_nodes: int) -> int:
    return 2 ** int(np.clip(np.log2(training_nodes / 32), 7, 10))


class Schedule:
    """The seeds of any step, from its number alone."""

    def __init__(self, nodes: np.ndarray, stable_ids: np.ndarray, config: TrainConfig) -> None:
        assert config.batch_size
        self.batch_size, seed = config.batch_size, config.seed
        self.steps_per_epoch = math.ceil(len(nodes) / self.batch_size)
        self._order = lru_cache(2)(
            lambda epoch: shuffle(nodes, stable_ids, key(seed, "order", epoch))
        )

    def seeds(self, step: int) -> np.ndarray:
        """Sorted, and so grouped by partition: a worker's slice is mostly its own nodes."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        return np.sort(self._order(epoch)[batch * self.batch_size :][: self.batch_size])
