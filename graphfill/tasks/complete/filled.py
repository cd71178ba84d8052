"""The user's node table, with its blanks filled. No known cell is touched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch

from graphfill.errors import InputError
from graphfill.features.types import column_type
from graphfill.features.types.base import Calibration
from graphfill.features.view import View
from graphfill.io.user_table import BATCH_ROWS, UserTable
from graphfill.models.completion.base import AnyCellPredictor
from graphfill.models.completion.estimates import RawEstimate, select
from graphfill.store.stored import StoredGraph
from graphfill.tasks.requests import Query


def check_fillable(graph: StoredGraph, targets: Sequence[int]) -> None:
    columns = graph.manifest.columns
    names = UserTable(graph, textual=True).names
    if taken := {f"{columns[target].name}__filled" for target in targets} & set(names):
        raise InputError(
            f"The table already has {', '.join(map(repr, sorted(taken)))}. If it was filled "
            "before, give the table with its blanks; otherwise rename those columns."
        )
    for target in targets:
        column_type(columns[target].kind).check_fillable(columns[target], graph.vocabulary(target))


def filled_table(
    predictor: AnyCellPredictor, calibrations: Sequence[Calibration], view: View, query: Query
) -> Iterator[pa.Table]:
    """This worker's shard of the table's rows."""
    targets = predictor.setup.targets
    graph, stats = view.graph, [view.column_stats[target] for target in targets]
    columns = [view.stored_columns[target] for target in targets]
    check_fillable(graph, columns)
    user, in_order = UserTable(graph, query.textual), graph.topology.by_stable_id

    def fills(position: int, estimate: RawEstimate, rows: np.ndarray, blank: np.ndarray) -> tuple:
        """The rows that are blank and likely enough to fill, and their values."""
        likely, values = stats[position].fills(
            select(estimate, blank), calibrations[position], query.min_score
        )
        return rows[blank][likely], values

    for first, table in user.batches(
        predictor.process_group.shard(range(len(in_order)), BATCH_ROWS)
    ):
        nodes = in_order[first : first + len(table)]
        blanks = np.stack([~graph.known(column)[nodes] for column in columns])
        wanted, done = np.flatnonzero(blanks.any(0)), 0
        # Each column starts with a piece of no rows, which gives its values their type.
        found = [
            [fills(position, torch.empty(0, each.column.width), wanted[:0], blanks[0, :0])]
            for position, each in enumerate(stats)
        ]
        for chunk, estimates in predictor.predict(view, nodes[wanted]):
            rows, done = wanted[done : done + len(chunk)], done + len(chunk)
            for position, estimate in enumerate(estimates):
                found[position].append(fills(position, estimate, rows, blanks[position, rows]))
        for column, pieces in zip(columns, found):
            filled, values = zip(*pieces)
            table = user.fill(table, column, np.concatenate(filled), pa.concat_arrays(values))
        yield user.typed(table)
