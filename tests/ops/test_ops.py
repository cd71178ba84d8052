import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from graphfill.models.layers import GRAPH_LAYERS
from graphfill.models.objective import Group
from graphfill.ops import functional as ops
from graphfill.ops.functional import (
    attention,
    dropout,
    paired_dots,
    weighted_sum,
    wide_product,
)
from graphfill.ops.matrix import DenseMatrix, SparseMatrix
from graphfill.ops.tiles import in_bfloat16, on_cores
from graphfill.runtime.buffers import reused
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import key
from graphfill.sampler.samplers import sample_neighbors
from graphfill.training.optimizer import Optimizer
from tests.devices import on_each_device
from tests.graphs import adjacency_of, random_topology


def assert_same_with_gradients(found, expected, inputs):
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(found)
    grads = [torch.autograd.grad(out, inputs, direction) for out in (found, expected)]
    assert_close(*grads, atol=1e-4, rtol=1e-4)


def random_matrix(sparse, device):
    torch.manual_seed(0)
    dense = (torch.randn(20, 37) * (torch.rand(20, 37) < 0.2)).index_fill(0, torch.tensor(3), 0)
    rows, columns = dense.nonzero().T
    known = torch.ones(20, dtype=bool)
    indptr = torch.searchsorted(rows.contiguous(), torch.arange(21))
    packed = SparseMatrix(known, dense[rows, columns], indptr, columns.int(), 37)
    return ProcessGroup(torch.device(device)).to_device(
        [packed if sparse else DenseMatrix(known, dense), dense]
    )


@on_each_device
def test_weighted_sum_is_a_matrix_product(device):
    matrix, dense = random_matrix(True, device)
    inputs = matrix.values.requires_grad_(), torch.randn(37, 19, device=device, requires_grad=True)
    found = weighted_sum(matrix.indptr, matrix.indices, *inputs)
    assert_same_with_gradients(
        found, dense.masked_scatter(dense != 0, inputs[0]) @ inputs[1], inputs
    )


@on_each_device
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("nodes", [0, 6])
def test_matrices_pool_and_match_as_dense_products_do(device, sparse, nodes):
    matrix, dense = random_matrix(sparse, device)
    index = torch.randint(20, (nodes, 9), dtype=torch.int32, device=device)
    weights = torch.randn(nodes, 2, 9, device=device, requires_grad=True)
    queries = torch.randn(nodes, 2, 37, device=device)
    assert_close(matrix.dense(), dense)
    assert_close(matrix.squares(), dense.square().sum(1))
    assert_close(matrix.match(index, queries), queries @ dense[index].mT)
    assert_same_with_gradients(matrix.pool(index, weights), weights @ dense[index], [weights])


@pytest.mark.parametrize("shape", [(100, 900, 129), (100, 129, 900)])
def test_wide_products(shape):
    left, right = (torch.randn(shape[i : i + 2], requires_grad=True) for i in (0, 1))
    assert_same_with_gradients(wide_product(left, right), left @ right, [left, right])


@pytest.mark.parametrize("rows", [7, 2048, 8192 + 4096 + 512 + 3])
@pytest.mark.parametrize("cores", [1, 3])
def test_tiled_layers_equal_torchs(rows, cores):
    torch.manual_seed(0)
    inputs = [(torch.randn(shape) / 3).requires_grad_() for shape in ((rows, 9), (9, 5), (5,))]
    x, weight, bias = inputs
    with on_cores(cores):
        assert_same_with_gradients(ops.long_product(x, weight) / 30, x @ weight / 30, inputs[:2])
        for layer in (ops.dense_layer, lambda x, w, b, share: ops.elu(x @ w, share, b)):
            for share in (0, 0.25):
                with torch.random.fork_rng([]):
                    kept = layer(x, weight, bias + 99, share) != 0
                found = layer(*inputs, share)
                plain = F.elu(x @ weight + bias)
                assert rows < 99 or kept.float().mean() == pytest.approx(1 - share, abs=0.02)
                assert_same_with_gradients(found / 30, plain * kept / (1 - share) / 30, inputs)


def test_a_nan_is_not_lost_in_an_activation_or_a_loss():
    broken = torch.zeros(3000, 4).index_fill(1, torch.tensor(2), torch.nan)
    assert ops.elu(broken)[:, 2].isnan().all()
    assert ops.softmax_loss(broken, torch.eye(4)[[0] * 3000]).isnan().all()


def test_bfloat16_products_are_close():
    x, weight = torch.randn(4096, 64), torch.randn(64, 32) / 8
    with in_bfloat16():
        assert_close(ops.long_product(x, weight), x @ weight, atol=0.05, rtol=0.02)


@on_each_device
def test_the_fused_operations_equal_their_plain_forms(device):
    matrix, dense = random_matrix(True, device)
    indptr = matrix.indptr
    indices = matrix.indices
    linked = (dense != 0).float()
    shapes = (37, 6), (20,), (6,), (len(indices), 2), (20, 37)
    table, of_rows, probe, factors, output = (
        torch.randn(s, device=device, requires_grad=True) for s in shapes
    )

    pooled = torch.cat([linked @ table / linked.sum(1, keepdim=True).clamp(min=1), table[:20]], 1)
    assert_same_with_gradients(ops.mean_and_self(indptr, indices, table), pooled, [table])

    weights = attention(indptr, indices, of_rows, table @ probe)
    found, _ = ops.attended(indptr, indices, of_rows, table, probe)
    assert_same_with_gradients(
        found, weighted_sum(indptr, indices, weights, table), [table, of_rows, probe]
    )

    scaled = ops.scale_groups(
        table.detach(), indices, torch.tensor([0, 2, 6], device=device), factors
    )
    assert_same_with_gradients(scaled, table[indices] * factors[:, [0, 0, 1, 1, 1, 1]], [factors])

    loss = F.cross_entropy(
        30 * output, linked / linked.sum(1, keepdim=True).clamp(min=1), reduction="none"
    )
    assert_same_with_gradients(ops.softmax_loss(30 * output, linked), loss, [output])


def test_a_buffer_is_used_again_only_when_its_last_view_is_gone():
    tensor = torch.from_numpy(reused((1000, 1000))[5:])[5:]
    address = tensor.data_ptr() - 40_000
    assert (other := reused((1000, 1000))).ctypes.data != address
    del tensor
    assert reused((990, 1000)).ctypes.data == address != other.ctypes.data


@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_takes_torchs_steps(decoupled):
    ours, theirs = (torch.nn.Parameter(torch.arange(6.0)) for _ in range(2))
    optimizers = (
        Optimizer([Group([ours], 0.1, 0.2, decoupled)]),
        torch.optim.Adam([theirs], 0.1, weight_decay=0.2, decoupled_weight_decay=decoupled),
    )
    for _ in range(5):
        theirs.grad = None
        for weight, optimizer in zip((ours, theirs), optimizers):
            weight.sin().sum().backward()
            optimizer.step()
    assert_close(ours, theirs)


def test_dropout_keeps_the_mean_and_its_gradient_drops_the_same_places():
    ones = torch.ones(300, 200, requires_grad=True)
    first = dropout(ones.T, 0.3, True)
    second = dropout(ones.T, 0.3, True)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean().item() == pytest.approx(1, abs=0.02)
    assert_close(torch.autograd.grad(first.sum(), ones)[0].T, first)
    assert not first.equal(second) and dropout(ones, 0.3, False).equal(ones)


@on_each_device
def test_attention_is_a_masked_softmax(device):
    matrix, dense = random_matrix(True, device)
    inputs = [torch.randn(size, device=device, requires_grad=True) for size in (20, 37)]
    banned = torch.arange(37, device=device) < 20
    scores = torch.nn.functional.leaky_relu(inputs[0][:, None] + inputs[1], 0.2)
    allowed = (dense != 0) & ~banned
    expected = scores.masked_fill(~allowed, -1e9).softmax(1) * allowed
    found = attention(
        matrix.indptr, matrix.indices, inputs[0], inputs[1].masked_fill(banned, -torch.inf)
    )
    assert_same_with_gradients(found, expected[dense != 0], inputs)


@on_each_device
def test_paired_dots(device):
    table = torch.randn(9, 21, device=device)
    first, second = torch.randint(9, (2, 30), device=device)
    assert_close(paired_dots(table, first, second), (table @ table.T)[first, second])


@on_each_device
@pytest.mark.parametrize("name", GRAPH_LAYERS)
@pytest.mark.parametrize("as_columns", [False, True])
def test_graph_layers_equal_pygs_at_full_fanout(device, name, as_columns):
    torch.manual_seed(0)
    heads = {"heads": 2} if name == "gat" else {}
    topology = random_topology(40, 70)
    ours = GRAPH_LAYERS[name](5, 6, **heads)
    theirs = {"gcn": GCNConv, "sage": SAGEConv, "gat": GATConv}[name](5, 3 if heads else 6, **heads)
    ours.to(device), theirs.to(device)
    weights = {"lin.weight": ours.project.weight.T, "bias": ours.bias}
    if name == "sage":
        weights = {"lin_l.weight": ours.project.weight.T, "lin_l.bias": ours.bias}
        weights["lin_r.weight"] = ours.project_self.weight.T
    if name == "gat":
        weights["att_dst"], weights["att_src"] = ours.attention[None].unbind(3)

    x = torch.randn(40, 5, device=device, requires_grad=True)
    move = ProcessGroup(torch.device(device)).to_device
    sample = sample_neighbors(topology, np.arange(12), [-1], key())
    degrees = move(topology.degrees(sample.nodes.numpy())).float()
    h = x[move(sample.nodes)]
    edges = move(np.stack(adjacency_of(topology).nonzero()))
    if as_columns:
        h = [DenseMatrix(degrees >= 0, part) for part in h.split([2, 3], 1)]
    found = ours(h, move(sample.blocks[0]), degrees)
    expected = torch.func.functional_call(theirs, weights, (x, edges))[:12]
    assert_same_with_gradients(found, expected, [x, *ours.parameters()])


def test_a_sampled_gcn_is_right_on_average():
    topology = random_topology(30, 150)
    layer = GRAPH_LAYERS["gcn"](None, 30)

    def row(fanout, draw):
        sample = sample_neighbors(topology, np.array([0]), [fanout], key(draw))
        nodes, (block,) = ProcessGroup(torch.device("cpu")).to_device([sample.nodes, sample.blocks])
        return layer(
            torch.eye(30)[nodes],
            block,
            torch.tensor(topology.degrees(sample.nodes.numpy())).float(),
        )

    assert_close(sum(row(3, draw) for draw in range(2000)) / 2000, row(-1, 0), atol=0.01, rtol=0)
