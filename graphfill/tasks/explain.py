"""What API-GNN attends to."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import torch

from graphfill.models.api_gnn import ApiGnn, cuts_for
from graphfill.runtime.random import key
from graphfill.sampler.neighbors import sample_hop
from graphfill.sampler.subgraph import Block
from graphfill.tasks.embedding.blocks import BlockEmbedder
from graphfill.tasks.requests import ids_of
from graphfill.tasks.supervised import Trained


@torch.no_grad()
def attention_table(trained: Trained, node: int) -> pa.Table:
    """A row for each layer and each neighbour that prediction looks at."""
    embedder, view, encoder = trained.embedder, trained.view, trained.network.encoder
    assert isinstance(embedder, BlockEmbedder) and isinstance(encoder, ApiGnn)
    cuts = cuts_for(embedder.widths)
    names = [stats.column.name for stats in view.column_stats] or ["degree"]
    groups = names if cuts == 1 else [f"{names[0]} {cut + 1}/{cuts}" for cut in range(cuts)]

    fanouts, stream = embedder.evaluation(quick=False)
    seed = np.array([node], np.int32)
    tables = []
    for depth, (hop, fanout) in enumerate(reversed([*enumerate(fanouts)])):
        indptr, around = sample_hop(view.topology, seed, fanout, key(stream, hop))
        nodes = np.concatenate([seed, around])
        state = embedder.states(encoder, view, nodes, depth, quick=False) if depth else None
        block = Block(indptr, np.arange(1, len(nodes), dtype=np.int32))
        _, found = encoder.attend(
            depth,
            state,
            *embedder.process_group.to_device([embedder.host_columns(view, nodes), block]),
        )
        topology = found.topology
        columns = {
            "layer": np.full(len(around), depth + 1),
            "neighbor": ids_of(view.graph, around),
            "attribute_attention": found.attributes.cpu().numpy(),
            "topology_attention": pa.nulls(len(around), pa.float32())
            if topology is None
            else topology.cpu().numpy(),
            "group_attention": pa.StructArray.from_arrays(
                found.groups.T.cpu().contiguous().numpy(), groups
            ),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)
