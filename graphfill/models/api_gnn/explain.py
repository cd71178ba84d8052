"""What a trained API-GNN attends to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from graphfill.features.view import View
from graphfill.models.api_gnn.layer import Attention, groups_per_column
from graphfill.models.api_gnn.model import ApiGnn
from graphfill.models.layerwise import LayerwiseInference, evaluation_hops, one_hop_subgraph
from graphfill.models.predictor import Predictor
from graphfill.models.supervised.base import EncoderPredictor
from graphfill.sampler.fetch import Fetcher, input_widths
from graphfill.sampler.seeds import Seeds


def group_names(view: View) -> list[str]:
    """Each column is a group, but a lone wide column is cut into several."""
    count = groups_per_column(input_widths(view.column_stats))
    names = [stats.column.name for stats in view.column_stats] or ["degree"]
    return names if count == 1 else [f"{names[0]} {group + 1}/{count}" for group in range(count)]


@torch.no_grad()
def attention_by_layer(
    predictor: Predictor[Any, Any], view: View, node: int
) -> Iterator[tuple[np.ndarray, Attention]]:
    """For each layer, the node's neighbours that prediction looks at, and its attention to them."""
    assert isinstance(predictor, EncoderPredictor)
    encoder, process_group = predictor.state.encoder, predictor.process_group
    assert isinstance(encoder, ApiGnn)
    seeds = Seeds(np.array([node], np.int32), predictor.config.seed)
    hops = evaluation_hops(predictor.loader.sampler, seeds, quick=False)
    inference = LayerwiseInference(encoder, view, process_group)
    for depth, hop in enumerate(hops):
        subgraph = one_hop_subgraph(view, seeds.nodes, hop)
        nodes = subgraph.nodes.numpy()
        neighbors = nodes[subgraph.blocks[0].sources.numpy()]
        batch = process_group.to_device(Fetcher(view).fetch(subgraph))
        state = inference.run(nodes, hops[:depth]) if depth else None
        yield neighbors, encoder.attend(depth, state, batch.columns, batch.sample.blocks[0])[1]
