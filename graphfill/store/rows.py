"""Attribute rows: the protocol to read them, and its local form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from graphfill.store.columns import Cells
from graphfill.store.stored import StoredGraph

Result = TypeVar("Result")
Job = Callable[["Shard", range], Result]


class Rows(Protocol):
    """Every node's attributes, wherever they are held."""

    def fetch(self, nodes: np.ndarray) -> list[Cells]:
        """These nodes' cells in each column."""

    def map_partitions(self, job: Job[Result]) -> list[Result]:
        """Run `job(shard, nodes)` on each partition where it is held. Results are in order."""


class Shard:
    """The rows of a run of partitions. The shard of all partitions is the local form of `Rows`."""

    def __init__(self, graph: StoredGraph, partitions: range | None = None) -> None:
        manifest = graph.manifest
        partitions = range(manifest.parts) if partitions is None else partitions
        self.bounds = manifest.bounds[partitions.start : partitions.stop + 1]
        nodes = range(self.bounds[0], self.bounds[-1])
        self.columns = [graph.cells(column, nodes) for column in range(len(manifest.columns))]

    def fetch(self, nodes: np.ndarray) -> list[Cells]:
        local = nodes - self.bounds[0]
        return [cells[local] for cells in self.columns]

    def map_partitions(self, job: Job[Result]) -> list[Result]:
        return [job(self, range(*pair)) for pair in zip(self.bounds, self.bounds[1:])]
