"""What is to be filled, and from what."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.types import ColumnType, column_type
from graphfill.features.view import View, any_known
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.seeds import Split
from graphfill.store.columns import Column
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Objective
from graphfill.tasks.complete.estimates import RawEstimate
from graphfill.tasks.splits import MONITORED, input_columns

SURVEYED = 1 << 16  # nodes on which the pattern of blanks is measured
Estimates = Iterator[tuple[np.ndarray, Sequence[RawEstimate]]]


@dataclass(frozen=True)
class Problem:
    view: View  # in which only the training nodes have attributes
    split: Split
    targets: list[int]  # the columns to fill
    process_group: ProcessGroup

    @property
    def monitored(self) -> np.ndarray:
        """This worker's share of the validation nodes that choices are made on."""
        return self.process_group.shard(np.sort(self.split.validation[:MONITORED]))


@dataclass
class Completer(ABC):
    """A way to estimate cells."""

    config: TrainConfig
    column_stats: Sequence[ColumnType]
    targets: list[int]
    nodes: int  # in the graph that it is trained on
    process_group: ProcessGroup
    model: nn.Module = field(default_factory=nn.Module)  # its state is saved with the run
    uses_row_features: bool = False  # whether it may read a node's other columns
    wide: Sequence[int] = ()  # the columns of which it makes no full rows

    @staticmethod
    def defaults(config: TrainConfig, graph: StoredGraph, training_nodes: int) -> dict[str, Any]:
        return {}

    def prepare(self, problem: Problem) -> Objective | None:
        """Learn what needs no gradient, and return the rest."""
        return None

    @abstractmethod
    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        """Runs of the nodes, in order, each with the encoded [nodes, width] of every target.

        For a discrete column, a row need only be in proportion to the values' chances. A
        number may have a second entry: the expected size of its error.
        """

    def chunk_size(self, most: int) -> int:
        """How many nodes to take at once so that their full rows stay in the cache's reach."""
        narrow = (stats for place, stats in enumerate(self.column_stats) if place not in self.wide)
        return max(16, min(most, (1 << 21) // max(1, sum(stats.column.width for stats in narrow))))


def is_wide(column: Column, config: TrainConfig) -> bool:
    if config.model == "propagation" or config.encoder not in (None, "walk"):
        return False
    return column.width > column_type(column.kind).wide_above


def choose_targets(graph: StoredGraph, config: TrainConfig) -> list[int]:
    manifest, names = graph.manifest, config.fill
    places = {manifest.columns[place].name: place for place in input_columns(graph, config)}
    usable = [
        place
        for place in places.values()
        if manifest.missing[place] < manifest.nodes and manifest.columns[place].width
    ]
    for name in names:
        if name not in places:
            listed = ", ".join(places) or "none"
            raise InputError(
                f"--fill: {graph.root} has no column {name!r}. It has: {listed}. "
                "Give --fill once for each."
            )
        if places[name] not in usable:
            raise InputError(f"--fill: column {name!r} is all blank, so there is nothing to learn.")
    if not usable:
        raise InputError(f"{graph.root} has no known attribute to learn from. Import --nodes too.")
    plain = [
        place for place in usable if column_type(manifest.columns[place].kind).filled_by_default
    ]
    return sorted({places[name] for name in names}) or plain or usable


def shown_nodes(
    graph: StoredGraph, config: TrainConfig, split: Split, targets: Sequence[int]
) -> np.ndarray:
    """The training nodes, and those that have only input columns and so nothing to hide."""
    inputs_only = any_known(graph, input_columns(graph, config)) & ~any_known(graph, targets)
    in_order = graph.topology.by_stable_id
    return np.concatenate([split.train, in_order[inputs_only[in_order]]])


def availability(problem: Problem) -> np.ndarray:
    """[targets, columns]: see `RowPath`. It is about 1 where blanks fall at random, and 0 where
    whole rows are blank. The training nodes stand in for those that are held out."""
    view, split, targets = problem.view, problem.split, problem.targets
    nodes = view.topology.by_stable_id[:: -(-view.topology.nodes // SURVEYED)]
    held_out = np.concatenate([split.validation, split.test])
    nodes = nodes[~np.isin(nodes, held_out)]
    weights = 1 + np.isin(nodes, split.train) * len(held_out) / len(split.train)
    known = np.stack([view.graph.known(place)[nodes] for place in view.stored_columns], 1)
    groups = ~known[:, targets].T * weights, known[:, targets].T * weights
    if_blank, if_known = (group @ known / group.sum(1, keepdims=True).clip(1) for group in groups)
    return np.where(groups[0].any(1, keepdims=True), if_blank / if_known.clip(1e-9), 1).clip(0, 1)
