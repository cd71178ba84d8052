"""What is to be filled, and from what."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.sampler.codecs import Codec
from graphfill.sampler.seeds import Split
from graphfill.sampler.view import View, any_known
from graphfill.store.stored import StoredGraph
from graphfill.tasks.base import Objective
from graphfill.tasks.team import Team

MONITORED = 4096  # validation during training looks at no more nodes than this
Estimates = Iterator[tuple[np.ndarray, list[Tensor]]]


@dataclass(frozen=True)
class Problem:
    view: View  # in which only the training nodes have attributes
    split: Split
    targets: list[int]  # the columns to fill
    team: Team

    @property
    def monitored(self) -> np.ndarray:
        """This worker's share of the validation nodes that choices are made on."""
        return self.team.share(np.sort(self.split.validation[:MONITORED]))


@dataclass
class Completer(ABC):
    """A way to estimate cells."""

    config: TrainConfig
    codecs: Sequence[Codec]
    targets: list[int]
    nodes: int  # in the graph that it is trained on
    team: Team
    model: nn.Module = field(default_factory=nn.Module)  # its state is saved with the run

    @staticmethod
    def defaults(config: TrainConfig, nodes: int, training_nodes: int) -> dict[str, Any]:
        return {}

    def prepare(self, problem: Problem) -> Objective | None:
        """Learn what needs no gradient, and return the rest."""
        return None

    @abstractmethod
    def estimate(self, view: View, nodes: np.ndarray) -> Estimates:
        """Runs of the nodes, in order, each with the encoded [nodes, width] of every target.

        For a discrete column, a row need only be in proportion to the values' chances.
        """


def chunks(nodes: np.ndarray, size: int) -> list[np.ndarray]:
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]


def chunk_size(codecs: Sequence[Codec], most: int) -> int:
    """How many nodes to take at once so that a dense row for each stays in the cache's reach."""
    return max(16, min(most, (1 << 21) // max(1, sum(codec.column.width for codec in codecs))))


def choose_targets(graph: StoredGraph, names: Sequence[str]) -> list[int]:
    manifest = graph.manifest
    places = {column.name: place for place, column in enumerate(manifest.columns)}
    usable = [
        place
        for place, column in enumerate(manifest.columns)
        if manifest.missing[place] < manifest.nodes and column.width
    ]
    for name in names:
        if name not in places:
            listed = ", ".join(places) or "none"
            raise InputError(f"--fill: {graph.root} has no column {name!r}. It has: {listed}.")
        if places[name] not in usable:
            raise InputError(f"--fill: column {name!r} is all blank, so there is nothing to learn.")
    if not usable:
        raise InputError(f"{graph.root} has no known attribute to learn from. Import --nodes too.")
    plain = [place for place in usable if manifest.columns[place].kind not in ("text", "vector")]
    return sorted({places[name] for name in names}) or plain or usable


def draw_split(graph: StoredGraph, config: TrainConfig, targets: Sequence[int]) -> Split:
    """A split of the nodes that have a known cell in a column to fill."""
    known = np.flatnonzero(any_known(graph, targets))
    split = Split.draw(known, graph.topology.stable_ids, config.shares, config.seed)
    if not len(split.train):
        raise InputError(
            f"--split {config.split} leaves none of the {len(known)} known nodes for training."
        )
    return split


def shown_nodes(graph: StoredGraph, split: Split, targets: Sequence[int]) -> np.ndarray:
    """The training nodes, and those that have only input columns and so nothing to hide."""
    inputs_only = any_known(graph, range(len(graph.manifest.columns))) & ~any_known(graph, targets)
    in_order = graph.topology.by_stable_id
    return np.concatenate([split.train, in_order[inputs_only[in_order]]])
