"""The table of `predict`: rows for each blank cell, under the user's ids, names and units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphfill.features.types.base import Calibration
from graphfill.features.view import View
from graphfill.models.completion.base import AnyCellPredictor
from graphfill.models.completion.estimates import select
from graphfill.tasks.requests import Query, ids_of

FIELDS = {"id": pa.string(), "column": pa.string(), "value": pa.string(), "score": pa.float32()}


def prediction_table(
    predictor: AnyCellPredictor, calibrations: Sequence[Calibration], view: View, query: Query
) -> Iterator[pa.Table]:
    """This worker's shard of the table's rows."""
    targets = predictor.setup.targets
    graph, target_stats = view.graph, [view.column_stats[target] for target in targets]
    schema = pa.schema(
        FIELDS | {k: v for stats in target_stats for k, v in stats.extra_fields.items()}
    )
    yield schema.empty_table()  # so that the columns are known even if nothing is blank

    blanks = np.stack([~graph.known(view.stored_columns[target]) for target in targets])
    requested = query.asked(graph)
    to_fill = predictor.process_group.shard(
        requested[blanks[:, requested].any(0)], predictor.chunk_size
    )
    for nodes, estimates in predictor.predict(view, to_fill):
        ids, positions, tables = ids_of(graph, nodes), [], []
        for stats, calibration, blank, estimate in zip(
            target_stats, calibrations, blanks[:, nodes], estimates
        ):
            cell_of_row, fields = stats.predictions(
                select(estimate, blank), calibration, query.top, query.min_score
            )
            positions.append(np.flatnonzero(blank)[cell_of_row])
            keys = {
                "id": ids.take(positions[-1]),
                "column": pa.repeat(stats.column.name, len(cell_of_row)),
            }
            nulls = dict.fromkeys(schema.names, pa.nulls(len(cell_of_row)))
            tables.append(pa.table(nulls | keys | fields).cast(schema))
        yield pa.concat_tables(tables).take(np.argsort(np.concatenate(positions), kind="stable"))
