"""Estimates as rows under the user's ids, names and units."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.sampler.codecs import Codec
from graphfill.store.export import lists_as_json
from graphfill.tasks.complete.calibration import numbers, rank
from graphfill.tasks.requests import Query

FIELDS = {"id": pa.string(), "column": pa.string(), "value": pa.string(), "score": pa.float32()}
INTERVAL = {"low": pa.float64(), "high": pa.float64()}


def schema(codecs: list[Codec]) -> pa.Schema:
    ranged = any(codec.column.kind == "number" for codec in codecs)
    return pa.schema(FIELDS | (INTERVAL if ranged else {}))


class ColumnWriter:
    def __init__(self, codec: Codec, fit: np.ndarray, query: Query, schema: pa.Schema):
        self.codec, self.fit, self.query, self.schema = codec, fit, query, schema

    def rows(self, ids: pa.Array, estimate: Any) -> tuple[np.ndarray, pa.Table]:
        """Each row's place among `ids`, and the rows."""
        codec, places = self.codec, np.arange(len(ids))
        if codec.column.discrete:
            values, chances = (t.numpy() for t in rank(estimate, self.query.top, codec, self.fit))
            kept = chances >= self.query.min_score
            places = np.nonzero(kept)[0]
            filled = {"value": codec.names.take(values[kept]), "score": chances[kept]}
        elif codec.column.kind == "number":
            values, low, high = numbers(estimate.numpy(), codec, self.fit)
            filled = {
                "value": pc.cast(
                    values.astype(np.int64)
                    if codec.whole and (np.abs(values) < 2**63).all()
                    else values,
                    pa.string(),
                ),
                "low": low,
                "high": high,
            }
        else:
            flat = codec.decode(estimate.numpy()).astype(np.float32).ravel()
            vectors = pa.FixedSizeListArray.from_arrays(flat, codec.column.width)
            filled = {"value": lists_as_json(vectors)}
        filled |= {"id": ids.take(places), "column": pa.repeat(codec.column.name, len(places))}
        blank = {name: pa.nulls(len(places)) for name in self.schema.names}
        return places, pa.table(blank | filled).cast(self.schema)
