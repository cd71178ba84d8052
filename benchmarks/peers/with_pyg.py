"""Each job with PyG, pyg-lib and torch-sparse. Layers work on trimmed CSR blocks where they can,
which is about four times as fast as on edge lists."""

import time
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from common import BATCH, FANOUTS, descend, endless, load, main, timed
from pyg_models import ApiGnn, Sat
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_undirected
from torch_sparse import SparseTensor


def loader(graph, fanouts, nodes=None, batch_size=BATCH, **features):
    edges = torch.stack([graph.neighbors.long(), torch.repeat_interleave(graph.indptr.diff())])
    data = Data(edge_index=edges, num_nodes=len(graph.y), **features)
    return NeighborLoader(
        data,
        fanouts,
        input_nodes=nodes,
        batch_size=batch_size,
        shuffle=nodes is graph.train,
        is_sorted=True,
    )


def hops(batch):
    """Each layer's edges, and its counts of sources and destinations."""
    rows, arcs = np.cumsum(batch.num_sampled_nodes), np.cumsum(batch.num_sampled_edges)
    return [
        (batch.edge_index[:, : arcs[k]], int(rows[k + 1]), int(rows[k]))
        for k in reversed(range(len(arcs)))
    ]


def blocks(batch):
    return [
        SparseTensor(
            row=edges[1],
            col=edges[0],
            sparse_sizes=(count, sources),
            is_sorted=True,
            trust_data=True,
        )
        for edges, sources, count in hops(batch)
    ]


def sage_layers(graph, hidden):
    widths = [graph.x.shape[1], hidden, hidden, int(graph.y.max()) + 1]
    return torch.nn.ModuleList(SAGEConv(*pair) for pair in pairwise(widths))


def loading(file, steps):
    graph = load(file)
    batches = endless(loader(graph, FANOUTS, graph.train, x=graph.x, y=graph.y))
    return {"rate": timed((batch.batch_size for batch in batches), steps)}


def sage(file, steps, hidden):
    graph = load(file)
    layers = sage_layers(graph, hidden)
    optimizer = torch.optim.Adam(layers.parameters(), fused=True)

    def step(batch):
        h = batch.x
        for depth, (layer, block) in enumerate(zip(layers, blocks(batch))):
            h = h.relu_() if depth else h
            h = layer((h, h[: block.size(0)]), block)
        descend(optimizer, F.cross_entropy(h, batch.y[: len(h)]))
        return len(h)

    batches = endless(loader(graph, FANOUTS, graph.train, x=graph.x, y=graph.y))
    return {"rate": timed(map(step, batches), steps)}


@torch.no_grad()
def inference(file, hidden, fanout):
    """PyG's layer-wise inference, as in its own examples."""
    graph = load(file)
    h, batches = graph.x, loader(graph, [fanout], batch_size=4096)
    started = time.perf_counter()
    for layer in sage_layers(graph, hidden):
        pieces = []
        for batch in batches:
            x = h[batch.n_id]
            pieces.append(layer((x, x[: batch.batch_size]), blocks(batch)[0]).relu_())
        h = torch.cat(pieces)
    return {"rate": len(h.argmax(1)) / (time.perf_counter() - started)}


def importing(file):
    import pandas

    started = time.perf_counter()
    edges = to_undirected(torch.from_numpy(pandas.read_csv(file).to_numpy().T))
    return {"rate": edges.shape[1] / 2 / (time.perf_counter() - started)}


def api_gnn(file, steps):
    graph = load(file)
    widths = graph.widths.tolist()
    widths = (
        widths if len(widths) > 1 else [len(cut) for cut in np.array_split(range(widths[0]), 4)]
    )
    model = ApiGnn(widths, int(graph.y.max()) + 1)
    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.1, fused=True)
    features = {
        "x": graph.x,
        "y": graph.y,
        "known": graph.known.expand(-1, len(widths)).contiguous(),
    }

    def step(batch):
        logits, rest = model(batch.x, batch.known, hops(batch))
        descend(optimizer, 0.5 * F.cross_entropy(logits, batch.y[: len(logits)]) + rest)
        return len(logits)

    rate = timed(map(step, endless(loader(graph, [15, 10], graph.train, **features))), steps)
    model.eval()
    with torch.no_grad():
        hits = [
            model(batch.x, batch.known, hops(batch))[0].argmax(1) == batch.y[: batch.batch_size]
            for batch in loader(graph, [128, 128], graph.validation, 128, **features)
        ]
    return {"rate": rate, "score": torch.cat(hits).float().mean().item()}


def sat(file, steps):
    graph = load(file)
    sets, widths, nodes = hasattr(graph, "entries"), graph.widths.tolist(), len(graph.y)
    train, validation = (part[graph.known[part].any(1)] for part in (graph.train, graph.validation))
    mean, shown = (
        graph.x[train].mean(0),
        torch.zeros(nodes, dtype=torch.bool).index_fill(0, train, True),
    )
    model = Sat(nodes, (mean + 1e-6).log() if sets else mean)
    optimizer = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=1.0, fused=True)

    def codes(roots, sampler):
        distinct, places = roots.unique(return_inverse=True)
        batch = sampler(distinct)
        return model.structure(batch.n_id, blocks(batch))[places]

    def triples(anchors, candidates):
        entries = (
            graph.indptr[anchors] + torch.rand(len(anchors)).double() * graph.indptr.diff()[anchors]
        )
        linked = graph.neighbors[entries.long().clamp(max=len(graph.neighbors) - 1)].long()
        return torch.cat(
            [anchors, linked, candidates[torch.randint(len(candidates), anchors.shape)]]
        )

    def reconstruction(output, truth):
        if not sets:
            return F.mse_loss(output, truth)
        columns = zip(output.split(widths, 1), truth.split(widths, 1))
        return sum(
            F.cross_entropy(o, t / t.sum(1, keepdim=True).clamp(min=1)) for o, t in columns
        ) / len(widths)

    def step(seeds):
        pairs, known = (
            triples(torch.randint(nodes, [4 * len(seeds)]), torch.arange(nodes)),
            triples(seeds, train),
        )
        z_a = codes(torch.cat([seeds, pairs]), sampler)
        descend(optimizer, model.loss(z_a, graph.x[known] * shown[known, None], reconstruction))
        return len(seeds)

    sampler = loader(graph, [10, 10])
    order = torch.utils.data.DataLoader(train, BATCH, shuffle=True)
    rate = timed(map(step, endless(order)), steps)
    model.eval()
    with torch.no_grad():
        output = model.baseline + model.decode(codes(validation, loader(graph, [32, 32])))
    truth = graph.x[validation]
    if not sets:
        return {"rate": rate, "score": (output - truth).square().mean(1).sqrt().mean().item()}
    columns = zip(output.split(widths, 1), truth.split(widths, 1))
    recalls = [(t.gather(1, o.topk(10).indices).sum(1) / t.sum(1)).nanmean() for o, t in columns]
    return {"rate": rate, "score": torch.stack(recalls).mean().item()}


if __name__ == "__main__":
    main(loading, sage, inference, importing, api_gnn, sat)
