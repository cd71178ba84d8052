"""The table of `Run.attention`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from graphfill.features.view import View
from graphfill.models.api_gnn.explain import attention_by_layer, group_names
from graphfill.models.predictor import Predictor
from graphfill.tasks.requests import ids_of


def attention_table(predictor: Predictor[Any, Any], view: View, node: int) -> pa.Table:
    """A row for each layer and each neighbour that prediction looks at."""
    tables = []
    for layer, (neighbors, attention) in enumerate(attention_by_layer(predictor, view, node), 1):
        topology = pa.nulls(len(neighbors), pa.float32())
        if attention.topology is not None:
            topology = attention.topology.cpu().numpy()
        by_group = attention.groups.T.cpu().contiguous().numpy()
        columns = {
            "layer": np.full(len(neighbors), layer),
            "neighbor": ids_of(view.graph, neighbors),
            "attribute_attention": attention.attributes.cpu().numpy(),
            "topology_attention": topology,
            "group_attention": pa.StructArray.from_arrays(by_group, group_names(view)),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)
