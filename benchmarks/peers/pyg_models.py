"""API-GNN and SAT as graphfill defines them, written plainly with PyG's layers."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import MessagePassing, SAGEConv, SimpleConv
from torch_geometric.utils import softmax

LATENT = 64


class Attend(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.target, self.source = (nn.Linear(hidden, 1, bias=False) for _ in "ij")

    def forward(self, h, values):
        return F.leaky_relu(self.target(h) + self.source(values), 0.2)


class AttributeConv(MessagePassing):
    def __init__(self, widths, hidden):
        super().__init__(node_dim=0)
        self.groups = nn.ModuleList(nn.Linear(width, hidden, bias=False) for width in widths)
        self.by_group, self.by_node = Attend(hidden), Attend(hidden)

    def forward(self, groups, known, h, edge_index):
        x = torch.stack([project(group) for project, group in zip(self.groups, groups)], 1)
        size = len(x), len(h)
        return F.elu(
            self.propagate(edge_index, x=(x, None), known=(known, None), h=(None, h), size=size)
        )

    def message(self, x_j, known_j, h_i, index, size_i):
        scores = self.by_group(h_i[:, None], x_j).masked_fill(~known_j[..., None], -1e9)
        z = F.elu((scores.softmax(1) * x_j).sum(1))
        return softmax(self.by_node(h_i, z), index, num_nodes=size_i) * z


class TopologyConv(MessagePassing):
    def __init__(self, hidden):
        super().__init__()
        self.attend = Attend(hidden)

    def forward(self, t, h, edge_index):
        return F.elu(self.propagate(edge_index, t=(t, None), h=(None, h), size=(len(t), len(h))))

    def message(self, t_j, h_i, index, size_i):
        return softmax(self.attend(h_i, t_j), index, num_nodes=size_i) * t_j


class ApiGnn(nn.Module):
    def __init__(self, widths, classes, hidden=64, dropout=0.3):
        super().__init__()
        self.widths, self.dropout, width = widths, nn.Dropout(dropout), sum(widths)
        self.encode = nn.Sequential(
            nn.Linear(width, hidden), nn.ELU(), self.dropout, nn.Linear(hidden, hidden)
        )
        self.decode = nn.Sequential(nn.Linear(hidden, hidden), nn.ELU(), nn.Linear(hidden, width))
        self.attributes = nn.ModuleList(AttributeConv(widths, hidden) for _ in range(2))
        self.carry, self.mix = (
            nn.ModuleList(nn.Linear(hidden, hidden, bias=False) for _ in range(2)) for _ in "ab"
        )
        self.topology = TopologyConv(hidden)
        self.mix_topology = nn.Linear(hidden, hidden, bias=False)
        self.head = nn.Sequential(self.dropout, nn.Linear(hidden, classes))

    def forward(self, x, known, hops):
        """The seeds' logits, and the other terms of the loss."""
        h = of = self.encode(self.dropout(x[: hops[0][2]]))
        for depth, (edge_index, sources, count) in enumerate(hops):
            groups = self.dropout(x[:sources]).split(self.widths, 1)
            mixed = self.mix[depth](
                self.attributes[depth](groups, known[:sources], h[:count], edge_index)
            )
            if depth:
                mixed = mixed + self.mix_topology(self.topology(h - of, h[:count], edge_index))
            of = self.carry[depth](of[:count])
            h = of + F.elu(mixed)
        size = torch.cat([weight.flatten() for weight in self.parameters() if weight.dim() > 1])
        auto = F.mse_loss(self.decode(self.encode(x[: len(h)])), x[: len(h)])
        return self.head(h), 0.3 * auto + 0.2 * size.square().mean()


def mlp(width_in, hidden, width_out, dropout=0.5):
    return nn.Sequential(
        nn.Linear(width_in, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, width_out)
    )


class Sat(nn.Module):
    def __init__(self, nodes, baseline, hidden=128, dropout=0.5):
        super().__init__()
        self.baseline, self.dropout = baseline, nn.Dropout(dropout)
        self.table = nn.Embedding(nodes, hidden)
        nn.init.xavier_uniform_(self.table.weight)
        self.first = SimpleConv("mean", "sum")
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.second = SAGEConv(hidden, LATENT)
        self.encode = nn.Sequential(self.dropout, mlp(len(baseline), hidden, LATENT))
        self.decode = mlp(LATENT, hidden, len(baseline))
        self.link = mlp(LATENT, LATENT, LATENT)
        self.critic = mlp(LATENT, LATENT, 1)

    def structure(self, nodes, blocks):
        h = self.table(nodes)
        h = h * self.dropout(h.new_ones(len(h), 1))
        h = self.dropout(F.elu(self.first((h, h[: blocks[0].size(0)]), blocks[0]) + self.bias))
        return F.elu(self.second((h, h[: blocks[1].size(0)]), blocks[1]))

    def loss(self, z_a, x, reconstruction):
        """`x` has triples anchored at the seeds, and `z_a` has the seeds and then triples."""
        seeds, z_x = len(x) // 3, self.encode(x)
        own, cross = (
            reconstruction(self.baseline + self.decode(z[:seeds]), x[:seeds]) for z in (z_x, z_a)
        )
        codes = torch.cat([z_x[:seeds], z_a[:seeds]])
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        fooling = F.softplus(-torch.func.functional_call(self.critic, frozen, codes))
        real = self.critic(torch.randn_like(z_a[:seeds]))
        fake = self.critic(codes.detach())
        adversary = (fooling.sum() + F.softplus(fake).sum() + 2 * F.softplus(-real).sum()) / seeds
        return 0.03 * (own + self.links(z_a[seeds:])) + cross + self.links(z_x) + 0.001 * adversary

    def links(self, codes):
        anchors, linked, unlinked = self.link(codes).chunk(3)
        return F.softplus(
            torch.stack([-(anchors * linked).sum(1), (anchors * unlinked).sum(1)])
        ).mean()
