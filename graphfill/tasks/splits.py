"""Which nodes are held out: by fractions, by the user's column, or by an official split."""

from __future__ import annotations

import numpy as np

from graphfill.config import DEFAULT_SPLIT, TrainConfig
from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.runtime.random import key, shuffle
from graphfill.runtime.sparse import Sparse
from graphfill.sampler.seeds import Split
from graphfill.store.stored import StoredGraph

STAGES = ("validation", "test")
SCORED = 1 << 16  # the final scores of a stage look at no more nodes or edges than this
STAGE_WORDS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}


def split_nodes(
    graph: StoredGraph, config: TrainConfig, eligible: np.ndarray, official: bool = False
) -> Split:
    """`eligible` marks the nodes that have something to learn from."""
    stable_ids = graph.topology.stable_ids
    nodes = np.flatnonzero(eligible).astype(np.int32)
    given = graph.optional("node_stages") if official and not config.split else None
    stages = None if given is None else given[stable_ids]
    if config.split_column:
        stages = _stages_from(graph, config.split_column)
    if stages is None:
        split = Split.draw(nodes, stable_ids, config.fractions, config.seed)
    else:
        order = shuffle(nodes, stable_ids, key(config.seed, "split"))
        split = Split(*(order[stages[order] == stage] for stage in range(3)))
    if not len(split.train):
        how = f"--split {config.split or DEFAULT_SPLIT}" if stages is None else "The split"
        raise InputError(f"{how} leaves none of the {len(nodes)} known nodes for training.")
    return split


def scored_nodes(split: Split, stage: str) -> np.ndarray:
    return np.sort(getattr(split, stage)[:SCORED])


def input_columns(graph: StoredGraph, config: TrainConfig) -> list[int]:
    columns = graph.manifest.columns
    return [index for index, column in enumerate(columns) if column.name != config.split_column]


def _stages_from(graph: StoredGraph, name: str) -> np.ndarray:
    found = [
        index
        for index, c in enumerate(graph.manifest.columns)
        if c.name == name and column_type(c.kind).holds_classes()
    ]
    if not found:
        raise InputError(f"--split-column: {graph.root} has no category named {name!r}.")
    words = graph.vocabulary(found[0])
    if unknown := [word for word in words if word.strip().lower() not in STAGE_WORDS]:
        raise InputError(
            f"--split-column: {name!r} holds {unknown[0]!r}. Use train, validation or test."
        )
    cells = graph.attribute(found[0]).cells
    assert isinstance(cells.matrix, Sparse)
    stages = np.full(len(cells), -1, np.int8)
    stage_of_word = np.array([STAGE_WORDS[word.strip().lower()] for word in words])
    stages[cells.known] = stage_of_word[cells.matrix.indices]
    return stages
