from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from graphfill.models.api_gnn.model import ApiGnn, ApiGnnConfig
from graphfill.models.registry import MODELS
from graphfill.models.sat.node_embedding import NodeEmbeddingEncoder
from graphfill.models.stack import Stack
from graphfill.ops.matrix import DenseMatrix
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import key
from graphfill.sampler.fetch import Batch
from graphfill.sampler.samplers import sample_neighbors
from tests.devices import on_each_device
from tests.graphs import adjacency_of, random_topology
from tests.ops.test_ops import assert_same_with_gradients

NODES, SEEDS, DEPTH = 30, 11, 3
TOPOLOGY = random_topology(NODES, 40)  # some nodes are isolated


def masked_softmax(scores, allowed):
    return scores.masked_fill(~allowed, -1e9).softmax(-1) * allowed


def dense_api_gnn(model, groups, known, linked):
    """The equations of docs/api-gnn.md, for every pair of nodes at once."""
    config = model.config

    def att(scorer, h, v):
        """v is [i, ..., hidden]"""
        of_target = (h @ scorer.att_dst).view(-1, *[1] * (v.dim() - 2))
        return F.leaky_relu(of_target + v @ scorer.att_src, 0.2)

    h = of = model.code(F.elu(torch.cat(groups, 1) @ model.project.weight + model.bias))
    for depth, layer in enumerate(model.layers):
        weight, widths = layer.groups.weight, [group.shape[1] for group in groups]
        pieces = [weight[:width] for width in widths] if config.paper else weight.split(widths)
        x = torch.stack([group @ piece for group, piece in zip(groups, pieces)], 1)
        x = x.expand(NODES, -1, -1, -1)  # [i, j, t, hidden]
        uniform = config.variant == "t-gnn"
        scores = 0 * x[..., 0] if uniform else att(layer.attend_groups, h, x)
        z = F.elu((masked_softmax(scores, known)[..., None] * x).sum(2))
        hf = F.elu((masked_softmax(att(layer.attend_nodes, h, z), linked)[..., None] * z).sum(1))

        interacts = config.variant != "ap-gnn" or depth == DEPTH - 1
        mixed = hf @ layer.mix_attributes.weight if interacts else hf
        if depth and config.variant != "a-gnn":
            tp = h - of
            ht = F.elu(
                masked_softmax(att(layer.attend_topology, h, tp.expand(NODES, -1, -1)), linked) @ tp
            )
            mixed = mixed + (ht @ layer.mix_topology.weight if interacts else ht)
        of = of @ layer.carry.weight
        h = of + F.elu(mixed)
    return h


def full_sample(device):
    sample = sample_neighbors(TOPOLOGY, np.arange(SEEDS), [-1] * DEPTH, key())
    degrees = TOPOLOGY.degrees(sample.nodes.numpy()).astype(np.float32)
    subgraph = replace(sample, degrees=degrees, stable_ids=sample.nodes)
    to_device = ProcessGroup(torch.device(device)).to_device
    return to_device([sample.nodes, subgraph, adjacency_of(TOPOLOGY)])


@on_each_device
@pytest.mark.parametrize("widths", [(3, 5, 1), (10,)], ids=["columns", "one column, cut"])
@pytest.mark.parametrize(
    ("variant", "preset"),
    [(None, "paper"), *((variant, "tuned") for variant in (None, "a-gnn", "t-gnn", "ap-gnn"))],
)
def test_api_gnn_equals_its_equations(device, widths, variant, preset):
    torch.manual_seed(0)
    config = ApiGnnConfig(variant=variant, preset=preset, fanout="-1,-1,-1", hidden=6, dropout=0)
    model = ApiGnn(widths, config).to(device)
    known = torch.rand(NODES, len(widths), device=device) < 0.7
    xs = [torch.randn(NODES, w, device=device) * known[:, c, None] for c, w in enumerate(widths)]
    nodes, subgraph, adjacency = full_sample(device)
    columns = [DenseMatrix(known[nodes, c], x[nodes]) for c, x in enumerate(xs)]
    found, terms = model(Batch(subgraph, columns, 1 / SEEDS))

    groups, mask = (xs, known) if len(xs) > 1 else (xs[0].tensor_split(4, 1), known.expand(-1, 4))
    expected = dense_api_gnn(model, groups, mask, adjacency > 0)[:SEEDS]
    weights = [w for name, w in model.named_parameters() if not name.startswith("decode")]
    assert_same_with_gradients(found, expected, weights)

    x = torch.cat(xs, 1)
    counted = known.repeat_interleave(torch.tensor(widths, device=device), 1)
    decoded = model.decode(model.code(F.elu(x @ model.project.weight + model.bias)))
    matrices = torch.cat([w.flatten() for w in model.parameters() if w.dim() > 1])
    torch.testing.assert_close(
        terms["auto"], 0.3 * ((decoded - x).square() * counted)[:SEEDS].mean()
    )
    torch.testing.assert_close(terms["reg"], 0.2 * matrices.square().mean())


def dense_layer(name, layer, h, adjacency):
    def times(projection):
        return h if projection.weight is None else h @ projection.weight

    looped, x = adjacency + torch.eye(NODES), times(layer.project)
    if name == "gcn":
        x = looped / (looped.sum(0) * looped.sum(1, keepdim=True)).sqrt() @ x
    elif name == "sage":
        x = adjacency @ x / adjacency.sum(1, keepdim=True).clamp(min=1) + times(layer.project_self)
    elif name == "gat":
        heads = zip(x.chunk(len(layer.attention), 1), layer.attention)
        x = torch.cat(
            [
                masked_softmax(F.leaky_relu(v @ a[:, :1] + v @ a[:, 1], 0.2), looped > 0) @ v
                for v, a in heads
            ],
            1,
        )
    return F.elu(x + layer.bias)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "mlp"])
def test_the_baselines_equal_their_equations(name):
    torch.manual_seed(0)
    model = Stack([MODELS[name](hidden=8).layer(width) for width in (5, 8, 8)], dropout=0)
    h = torch.randn(NODES, 5)
    nodes, subgraph, adjacency = full_sample("cpu")
    found, _ = model(Batch(subgraph, [DenseMatrix(nodes >= 0, h[nodes])]))
    for layer in model.layers:
        h = dense_layer(name, layer, h, adjacency)
    assert_same_with_gradients(found[:SEEDS], h[:SEEDS], [*model.parameters()])


@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_sats_row_per_node_encoder_equals_its_equations(name):
    torch.manual_seed(0)
    model = NodeEmbeddingEncoder(name, DEPTH, NODES, 8, 4, 0.0)
    _, subgraph, adjacency = full_sample("cpu")
    h = model.table
    for layer in model.layers:
        h = dense_layer(name, layer, h, adjacency)
    assert_same_with_gradients(model(subgraph), h[:SEEDS], [*model.parameters()])
