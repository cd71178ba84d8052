"""GraphSAGE and feature loading with DGL's GraphBolt."""

from itertools import pairwise

import dgl.graphbolt as gb
import torch
import torch.nn.functional as F
from common import BATCH, FANOUTS, descend, endless, load, main, timed
from dgl.nn import SAGEConv


def batches(graph):
    items = gb.ItemSet((graph.train.int(), graph.y[graph.train]), names=("seeds", "labels"))
    topology = gb.fused_csc_sampling_graph(graph.indptr.int(), graph.neighbors)
    store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(graph.x)})
    pipe = gb.ItemSampler(items, BATCH, shuffle=True).sample_neighbor(topology, FANOUTS[::-1])
    return endless(gb.DataLoader(pipe.fetch_feature(store, node_feature_keys=["x"])))


def loading(file, steps):
    return {"rate": timed((len(batch.labels) for batch in batches(load(file))), steps)}


def sage(file, steps, hidden):
    graph = load(file)
    widths = [graph.x.shape[1], hidden, hidden, int(graph.y.max()) + 1]
    layers = torch.nn.ModuleList(SAGEConv(*pair, "mean") for pair in pairwise(widths))
    optimizer = torch.optim.Adam(layers.parameters())

    def step(batch):
        h = batch.node_features["x"]
        for depth, (layer, block) in enumerate(zip(layers, batch.blocks)):
            h = layer(block, h.relu_() if depth else h)
        descend(optimizer, F.cross_entropy(h, batch.labels))
        return len(h)

    return {"rate": timed(map(step, batches(graph)), steps)}


if __name__ == "__main__":
    main(loading, sage)
