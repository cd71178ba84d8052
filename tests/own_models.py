"""Modules as a PyG user would write them."""

import torch
from torch_geometric.nn import GCNConv, SAGEConv


class Named(torch.nn.Module):
    def __init__(self, in_channels, hidden_channels, out_channels):
        super().__init__()
        self.first = GCNConv(in_channels, hidden_channels)
        self.second = GCNConv(hidden_channels, out_channels)
        self.never_used = torch.nn.Linear(2, 2)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


class LazyAndNormalised(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first = SAGEConv(-1, 16)
        self.norm = torch.nn.BatchNorm1d(16)
        self.second = torch.nn.Linear(16, classes)

    def forward(self, x, edge_index):
        return self.second(self.norm(self.first(x, edge_index)).relu())


class Demanding(Named):
    def __init__(self, in_channels, hidden_channels, out_channels, temperature):
        super().__init__(in_channels, hidden_channels, out_channels)


class Cached(Named):
    def __init__(self, in_channels, hidden_channels, out_channels):
        super().__init__(in_channels, hidden_channels, out_channels)
        self.first.cached = True


class TakesData(Named):
    def forward(self, data):
        return super().forward(data.x, data.edge_index)


class Counting(Named):
    """Counts its training steps in two buffers: one changed in place, and one assigned anew."""

    def __init__(self, in_channels, hidden_channels, out_channels):
        super().__init__(in_channels, hidden_channels, out_channels)
        self.register_buffer("in_place", torch.zeros((), dtype=torch.long))
        self.first.register_buffer("assigned", torch.zeros(()))

    def forward(self, x, edge_index):
        if self.training:
            self.in_place += 1
            self.first.assigned = self.first.assigned + 1
        return super().forward(x, edge_index)
