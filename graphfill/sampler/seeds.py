"""Which nodes are held out, and which are the seeds of each step."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphfill.runtime.random import Key, key, shuffle

MONITORED = 4096  # validation during training looks at no more nodes than this


@dataclass(frozen=True)
class Seeds:
    """A sampler's input: the nodes that one worker wants outputs for."""

    nodes: np.ndarray  # [seeds]
    random_seed: int  # the run's --seed
    step: int | None = None  # None in evaluation, which draws the same sample every time
    total: int = 1  # how many seeds the step has over all workers

    def key(self, purpose: str) -> Key:
        """The random key of this step's draws for one purpose. All workers get the same."""
        return key(self.random_seed, purpose, "evaluation" if self.step is None else self.step)


@dataclass(frozen=True)
class Split:
    """Three disjoint groups of nodes, each in a random order that no partitioning changes."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def draw(
        cls, nodes: np.ndarray, stable_ids: np.ndarray, fractions: Sequence[float], seed: int
    ) -> Split:
        order = shuffle(nodes, stable_ids, key(seed, "split")).astype(np.int32, copy=False)
        train, validation, test = split_points(len(order), fractions)
        return cls(order[:train], order[validation:test], order[test:])

    @property
    def monitored(self) -> np.ndarray:
        """The validation nodes that early stopping and calibration look at, sorted."""
        return np.sort(self.validation[:MONITORED])


def split_points(count: int, fractions: Sequence[float]) -> tuple[int, int, int]:
    """Where training ends, and where validation and test begin. The test items come off the far
    end, so they stay the same when the other fractions change."""
    validation, test = (round(fraction * count) for fraction in fractions[1:])
    end = max(0, count - validation - test)
    train = end if sum(fractions) > 0.9999 else min(end, round(fractions[0] * count))
    return train, end, count - test


def default_batch_size(training_nodes: int) -> int:
    return 2 ** int(np.clip(np.log2(training_nodes / 32), 7, 10))


class Schedule:
    """The seeds of any training step, from its number alone. Each epoch has a new order."""

    def __init__(
        self, nodes: np.ndarray, stable_ids: np.ndarray, batch_size: int, random_seed: int
    ) -> None:
        self.batch_size, self.random_seed = batch_size, random_seed
        self.steps_per_epoch = math.ceil(len(nodes) / batch_size)
        self._lock = threading.Lock()  # so that loader threads shuffle each epoch once
        self._order = lru_cache(2)(
            lambda epoch: shuffle(nodes, stable_ids, key(random_seed, "order", epoch))
        )

    def seeds(self, step: int, shard: Callable[[np.ndarray], np.ndarray]) -> Seeds:
        """One worker's `shard` of the step's seeds. They are sorted first, which groups them by
        partition, so that a worker's seeds are mostly local."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        with self._lock:
            order = self._order(epoch)
        nodes = np.sort(order[batch * self.batch_size :][: self.batch_size])
        return Seeds(shard(nodes), self.random_seed, step, len(nodes))


def chunks(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]
