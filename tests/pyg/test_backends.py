"""Run by CI in a conda-forge environment too, where both libraries are installed."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import graphfill
from graphfill import Graph, InputError
from graphfill.runtime.random import key
from graphfill.sampler.backends import LIBRARIES, PygSampler
from graphfill.sampler.neighbors import sample_hop
from tests.graphs import edges_of, random_topology

INSTALLED = all(map(find_spec, LIBRARIES)) or "REQUIRE_PYG_LIB" in os.environ
needs_libraries = pytest.mark.skipif(not INSTALLED, reason="needs pyg-lib and torch-sparse")


@needs_libraries
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("fanout", [-1, 3])
def test_they_sample_what_the_native_sampler_could(library, fanout):
    topology = random_topology(60, 150)
    nodes = np.array([9, 3, 9, *range(60)], np.int32)
    indptr, picked = PygSampler(library)(topology, nodes, fanout, key())
    assert np.array_equal(indptr, sample_hop(topology, nodes, fanout, key())[0])
    all_indptr, everything = sample_hop(topology, nodes, -1, key())
    for some, every in zip(np.split(picked, indptr[1:]), np.split(everything, all_indptr[1:])):
        assert len(set(some)) == len(some) and set(some) <= set(every)


@needs_libraries
@pytest.mark.parametrize(("task", "score"), [("classify", "accuracy"), ("link", "auc")])
def test_training_through_them(task, score):
    run = graphfill.train(Graph.generate(600, 4000, 16), task=task, sampler="pyg", max_steps=40)
    assert run.metrics["test"][score] > 0.8


@needs_libraries
def test_a_sparse_tensor_gives_the_same_graph():
    from torch_sparse import SparseTensor

    edges = torch.tensor([[0, 1, 2], [1, 2, 4]])
    x = torch.randn(5, 3)
    packed = Data(x=x, adj_t=SparseTensor.from_edge_index(edges, sparse_sizes=(5, 5)).t())
    assert (
        Graph.from_pyg(packed).stored.manifest.digest
        == Graph.from_pyg(Data(x, edges)).stored.manifest.digest
    )


@needs_libraries
def test_the_loader_yields_what_pygs_does_at_full_fanout():
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.utils import to_undirected

    edges = to_undirected(torch.from_numpy(edges_of(random_topology(80, 120)).T).long())
    data = Data(torch.randn(80, 3), edges, y=torch.arange(80) % 3)
    settings = {
        "num_neighbors": [-1, -1],
        "batch_size": 7,
        "input_nodes": torch.arange(80) % 2 == 0,
    }
    ours = graphfill.NeighborLoader(Graph.from_pyg(data), **settings)
    for found, expected in zip(ours, NeighborLoader(data, **settings), strict=True):
        # PyG lists a node's neighbours in no fixed order.
        for name in ("x", "y", "n_id"):
            assert found[name][found.n_id.argsort()].equal(expected[name][expected.n_id.argsort()])
        assert (
            len({frozenset(map(tuple, b.n_id[b.edge_index].T.tolist())) for b in (found, expected)})
            == 1
        )
        assert found.n_id[: found.batch_size].equal(expected.n_id[: found.batch_size])
        assert found.input_id.equal(expected.input_id)
        for name in ("batch_size", "num_sampled_nodes", "num_sampled_edges"):
            assert found[name] == expected[name]


def test_without_them_the_message_says_how_to_get_them(monkeypatch):
    monkeypatch.setattr("graphfill.sampler.backends.LIBRARIES", ["not_installed"])
    with pytest.raises(InputError, match="conda-forge"):
        graphfill.train(Graph.generate(50, 100, 4), task="classify", sampler="pyg")
