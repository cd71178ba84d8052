"""Which columns are to be filled, and whose cells the model may see."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.features.view import any_known
from graphfill.sampler.seeds import Split
from graphfill.store.stored import StoredGraph
from graphfill.tasks.splits import input_columns


def choose_targets(graph: StoredGraph, config: TrainConfig) -> list[int]:
    manifest, names = graph.manifest, config.fill
    indices = {manifest.columns[index].name: index for index in input_columns(graph, config)}
    usable = [
        index
        for index in indices.values()
        if manifest.missing[index] < manifest.nodes and manifest.columns[index].width
    ]
    for name in names:
        if name not in indices:
            listed = ", ".join(indices) or "none"
            raise InputError(
                f"--fill: {graph.root} has no column {name!r}. It has: {listed}. "
                "Give --fill once for each."
            )
        if indices[name] not in usable:
            raise InputError(f"--fill: column {name!r} is all blank, so there is nothing to learn.")
    if not usable:
        raise InputError(f"{graph.root} has no known attribute to learn from. Import --nodes too.")
    by_default = [
        index for index in usable if column_type(manifest.columns[index].kind).filled_by_default
    ]
    return sorted({indices[name] for name in names}) or by_default or usable


def shown_nodes(
    graph: StoredGraph, config: TrainConfig, split: Split, targets: Sequence[int]
) -> np.ndarray:
    """The training nodes, and those that have only input columns and so nothing to hide."""
    inputs_only = any_known(graph, input_columns(graph, config)) & ~any_known(graph, targets)
    in_order = graph.topology.by_stable_id
    return np.concatenate([split.train, in_order[inputs_only[in_order]]])
