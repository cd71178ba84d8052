"""Each job with PyG, pyg-lib and torch-sparse. Layers work on trimmed CSR blocks where they can,
which is about four times as fast as on edge lists.

Training also runs on a GPU. With `ready`, it cycles over batches that are already on the device,
which no loader could beat; those may come from graphfill's loader if PyG's has no back end.
"""

import time
from importlib.util import find_spec
from itertools import cycle, islice, pairwise

import numpy as np
import torch
import torch.nn.functional as F
from common import BATCH, FANOUTS, descend, endless, load, main, timed
from pyg_models import ApiGnn, Sat
from torch.utils._pytree import tree_map
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_undirected

READY = 6


class Sampler:
    def __init__(self, graph):
        edges = torch.stack([graph.neighbors.long(), torch.repeat_interleave(graph.indptr.diff())])
        self.data = Data(edge_index=edges, num_nodes=len(graph.y))
        self.train = graph.train
        self.lent = None
        if not (find_spec("pyg_lib") or find_spec("torch_sparse")):
            import graphfill

            self.lent = graphfill.Graph.from_pyg(self.data)

    def loader(self, fanouts, nodes=None, batch_size=BATCH):
        given = {"input_nodes": nodes, "batch_size": batch_size, "shuffle": nodes is self.train}
        if self.lent:
            from graphfill import NeighborLoader as Lent

            return Lent(self.lent, fanouts, **given)
        return NeighborLoader(self.data, fanouts, is_sorted=True, **given)

    def around(self, fanouts):
        """A call from any nodes to their batch."""
        if self.lent:
            return lambda nodes: next(iter(self.loader(fanouts, nodes, len(nodes))))
        return self.loader(fanouts)


def hops(batch):
    """Each layer's edges, and its counts of sources and destinations."""
    rows = np.cumsum(batch.num_sampled_nodes)
    arcs = np.cumsum(batch.num_sampled_edges)
    return [
        (batch.edge_index[:, : arcs[k]], int(rows[k + 1]), int(rows[k]))
        for k in reversed(range(len(arcs)))
    ]


def block(edges, sources, count):
    if find_spec("torch_sparse") and edges.is_cpu:
        from torch_sparse import SparseTensor

        return SparseTensor(
            row=edges[1],
            col=edges[0],
            sparse_sizes=(count, sources),
            is_sorted=True,
            trust_data=True,
        )
    indptr = torch.searchsorted(edges[1].contiguous(), torch.arange(count + 1, device=edges.device))
    ones = torch.ones(edges.shape[1], device=edges.device)
    return torch.sparse_csr_tensor(
        indptr, edges[0].contiguous(), ones, (count, sources), check_invariants=False
    )


def blocks(batch, device):
    return [block(edges.to(device), *counts) for edges, *counts in hops(batch)]


def moved(inputs, device):
    return tree_map(
        lambda item: item.to(device) if isinstance(item, torch.Tensor) else item, inputs
    )


def rate(step, inputs, steps, device, ready):
    inputs = (moved(own, device) for own in inputs)
    return timed(
        (step(*own) for own in (cycle(list(islice(inputs, READY))) if ready else inputs)), steps
    )


def sage_layers(graph, hidden):
    widths = [graph.x.shape[1], hidden, hidden, int(graph.y.max()) + 1]
    return torch.nn.ModuleList(SAGEConv(*pair) for pair in pairwise(widths))


def loading(file, steps):
    sampler = Sampler(graph := load(file))
    sampler.data.update({"x": graph.x, "y": graph.y})
    return {
        "rate": timed((b.batch_size for b in endless(sampler.loader(FANOUTS, graph.train))), steps)
    }


def sage(file, steps, hidden, device="cpu", ready=False):
    graph = load(file)
    layers = sage_layers(graph, hidden).to(device)
    x = graph.x.to(device)
    y = graph.y.to(device)
    optimizer = torch.optim.Adam(layers.parameters(), fused=True)

    def step(h, labels, own):
        for depth, (layer, block) in enumerate(zip(layers, own)):
            h = h.relu_() if depth else h
            h = layer((h, h[: block.size(0)]), block)
        descend(optimizer, F.cross_entropy(h, labels))
        return len(h)

    batches = endless(Sampler(graph).loader(FANOUTS, graph.train))
    inputs = (
        (x.index_select(0, b.n_id.to(device)), y[b.n_id[: b.batch_size]], blocks(b, device))
        for b in batches
    )
    return {"rate": rate(step, inputs, steps, device, ready)}


@torch.no_grad()
def inference(file, hidden, fanout):
    """PyG's layer-wise inference, as in its own examples."""
    graph = load(file)
    h = graph.x
    batches = Sampler(graph).loader([fanout], batch_size=4096)
    started = time.perf_counter()
    for layer in sage_layers(graph, hidden):
        pieces = []
        for batch in batches:
            x = h.index_select(0, batch.n_id)
            pieces.append(layer((x, x[: batch.batch_size]), blocks(batch, "cpu")[0]).relu_())
        h = torch.cat(pieces)
    return {"rate": len(h.argmax(1)) / (time.perf_counter() - started)}


def importing(file):
    import pandas

    started = time.perf_counter()
    edges = to_undirected(torch.from_numpy(pandas.read_csv(file).to_numpy(copy=True).T))
    return {"rate": edges.shape[1] / 2 / (time.perf_counter() - started)}


def api_gnn(file, steps, device="cpu", ready=False):
    sampler = Sampler(graph := load(file))
    widths = graph.widths.tolist()
    widths = (
        widths if len(widths) > 1 else [len(cut) for cut in np.array_split(range(widths[0]), 4)]
    )
    model = ApiGnn(widths, int(graph.y.max()) + 1).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.1, fused=True)
    x, known, y = moved((graph.x, graph.known.expand(-1, len(widths)), graph.y), device)

    def read(batch):
        nodes = batch.n_id.to(device)
        return (
            y[nodes[: batch.batch_size]],
            x.index_select(0, nodes),
            known[nodes],
            moved(hops(batch), device),
        )

    def step(labels, *inputs):
        logits, rest = model(*inputs)
        descend(optimizer, 0.5 * F.cross_entropy(logits, labels) + rest)
        return len(logits)

    found = rate(
        step, map(read, endless(sampler.loader([15, 10], graph.train))), steps, device, ready
    )
    model.eval()
    with torch.no_grad():
        batches = map(read, sampler.loader([128, 128], graph.validation, 128))
        hits = [model(*inputs)[0].argmax(1) == labels for labels, *inputs in batches]
    return {"rate": found, "score": torch.cat(hits).float().mean().item()}


def sat(file, steps, device="cpu", ready=False):
    sampler = Sampler(graph := load(file))
    sets = hasattr(graph, "entries")
    widths = graph.widths.tolist()
    nodes = len(graph.y)
    train, validation = (part[graph.known[part].any(1)] for part in (graph.train, graph.validation))
    mean = graph.x[train].mean(0)
    shown = torch.zeros(nodes, dtype=torch.bool).index_fill(0, train, True)
    model = Sat(nodes, ((mean + 1e-6).log() if sets else mean).to(device)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=1.0, fused=True)

    def structure(roots, around):
        distinct, places = roots.unique(return_inverse=True)
        batch = around(distinct)
        return moved((batch.n_id, blocks(batch, device), places), device)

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

    def read(seeds):
        pairs = triples(torch.randint(nodes, [4 * len(seeds)]), torch.arange(nodes))
        known = triples(seeds, train)
        return graph.x[known] * shown[known, None], *structure(torch.cat([seeds, pairs]), around)

    def step(x, sampled, own, places):
        descend(optimizer, model.loss(model.structure(sampled, own)[places], x, reconstruction))
        return len(x) // 3

    around = sampler.around([10, 10])
    order = torch.utils.data.DataLoader(train, BATCH, shuffle=True)
    found = rate(step, map(read, endless(order)), steps, device, ready)
    model.eval()
    with torch.no_grad():
        *inputs, places = structure(validation, sampler.around([32, 32]))
        output = (model.baseline + model.decode(model.structure(*inputs)[places])).cpu()
    truth = graph.x[validation]
    if not sets:
        return {"rate": found, "score": (output - truth).square().mean(1).sqrt().mean().item()}
    columns = zip(output.split(widths, 1), truth.split(widths, 1))
    recalls = [(t.gather(1, o.topk(10).indices).sum(1) / t.sum(1)).nanmean() for o, t in columns]
    return {"rate": found, "score": torch.stack(recalls).mean().item()}


if __name__ == "__main__":
    main(loading, sage, inference, importing, api_gnn, sat)
