import numpy as np
import pyarrow as pa
import pytest

from graphfill import Graph
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import LocalFeatureStore
from graphfill.features.view import View
from graphfill.runtime.random import key
from graphfill.sampler.neighbors import sample_hop
from tests.graphs import adjacency_of
from tests.tables import shop


@pytest.fixture
def view():
    """Nodes 0 and 1 are shown."""
    nodes = {
        "id": [0, 1, 2],
        "tags": [["a"], ["a", "c"], ["b", "c"]],
        "time": [1.7e12, 1.7e12 + 2, 1.7e12 + 9],
    }
    graph = Graph.from_tables(pa.table({"a": [0, 1], "b": [1, 2]}), pa.table(nodes)).stored
    shown = np.array([0, 1])
    return View(
        graph,
        LocalFeatureStore(graph),
        fit_statistics(graph, LocalFeatureStore(graph), shown, [0, 1]),
        shown,
    )


def test_hidden_cells_are_blank(view):
    tags, time = view.cells(np.array([2, 1]))
    assert tags.known.tolist() == time.known.tolist() == [False, True]
    assert tags.matrix.dense(2).tolist() == [[0, 0], [1, 1]]
    assert time.matrix.tolist() == [[0], [1]]


def test_vocabulary_and_scaling_come_from_the_shown_cells(view):
    tags, time = view.column_stats
    assert (tags.vocabulary, tags.mean.tolist()) == (["a", "c"], [1, 0.5])
    assert (time.shift.tolist(), time.scale.tolist()) == ([1.7e12 + 1], [1])


def test_truths_count_values_outside_the_vocabulary(view):
    tags, time = view.truths(np.array([2]))
    assert (tags.cells.matrix.dense(2).tolist(), tags.sizes.tolist()) == ([[0, 1]], [2])
    assert time.cells.matrix.tolist() == [[8]]


@pytest.mark.parametrize("ahead", [True, False])
def test_pooled_rows_are_the_means_of_the_visible_cells(ahead):
    graph = Graph.from_tables(*shop(60), ignore=["brand", "tags", "title"], parts=2).stored
    rows = LocalFeatureStore(graph, ahead)
    nodes = np.arange(60, dtype=np.int32)
    view = View(graph, rows, fit_statistics(graph, rows, nodes[::2], [0, 1]), nodes[::2])
    x = np.hstack([cells.matrix for cells in view.cells(nodes)])
    linked = adjacency_of(graph.topology)
    found = view.pooled(nodes, *sample_hop(view.topology, nodes, -1, key()))
    np.testing.assert_allclose(
        found, np.hstack([linked @ x / linked.sum(1)[:, None].clip(1), x]), atol=1e-4
    )
