"""Edge weights and real-valued labels are kept, and whatever is not kept is named."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data
from torch_geometric.utils import sort_edge_index

from graphfill import Graph, NeighborLoader
from tests.graphs import save_npz
from tests.pyg.test_interop import ogb_folder

ONE_WAY = torch.tensor([[0, 1, 2, 0], [1, 2, 3, 2]])
WEIGHTS = torch.tensor([0.5, 2.0, 3.0, 9.0])
BOTH_WAYS, TWICE = torch.cat([ONE_WAY, ONE_WAY.flip(0)], 1), WEIGHTS.repeat(2)


def from_pyg(**fields):
    return Graph.from_pyg(Data(num_nodes=4, **fields))


def digest(graph):
    return graph.stored.manifest.digest


def weights_of(graph):
    """By pair of stable ids, the lower first."""
    contents = graph.stored.contents()
    ids, topology = contents.topology.stable_ids, contents.topology
    arcs = zip(ids.repeat(np.diff(topology.indptr)), ids[topology.neighbors], contents.weights)
    return {(source, target): weight for source, target, weight in arcs if source < target}


@pytest.mark.parametrize(
    "form", ["one way", "both ways", "mixed", "repeated", "column", "adj_t", "npz"]
)
def test_weights_are_stored_as_a_tables_are(form, tmp_path, caplog):
    if form == "npz":
        matrix = sp.csr_array((TWICE.numpy(), tuple(BOTH_WAYS.numpy())))
        graph = Graph.from_npz(save_npz(tmp_path / "g.npz", matrix, sp.csr_array(np.eye(4))))
    elif form == "adj_t":
        graph = from_pyg(adj_t=torch.sparse_coo_tensor(BOTH_WAYS, TWICE).to_sparse_csr())
    else:
        edges, weights = {
            "one way": (ONE_WAY, WEIGHTS),
            "both ways": (BOTH_WAYS, TWICE),
            "mixed": (BOTH_WAYS[:, :6], TWICE[:6]),
            "repeated": (ONE_WAY.repeat(1, 2), TWICE / 2),
            "column": (BOTH_WAYS, TWICE[:, None]),
        }[form]
        graph = from_pyg(edge_index=edges, edge_weight=weights)
    assert graph.info()["weighted"] and not caplog.messages

    table = pa.table(dict(zip("abw", [*ONE_WAY.numpy(), WEIGHTS.numpy()])))
    expected = Graph.from_tables(table, weight="w")
    assert weights_of(graph) == weights_of(expected)
    assert np.array_equal(graph.stored.sampled.neighbors, expected.stored.sampled.neighbors)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("fanout", [[-1, -1], [1, 2]])
def test_the_loader_yields_each_edge_once_with_its_id_and_weight(parts, fanout):
    edges, weights = sort_edge_index(BOTH_WAYS, TWICE, sort_by_row=False)
    graph = Graph.from_pyg(Data(edge_index=edges, edge_weight=weights, num_nodes=4), parts=parts)
    for batch in NeighborLoader(graph, fanout, batch_size=2):
        assert len(batch.e_id.unique()) == batch.num_edges > 0
        assert batch.n_id[batch.edge_index].equal(edges[:, batch.e_id])
        assert batch.edge_weight.equal(weights[batch.e_id])
    (batch,) = NeighborLoader(from_pyg(edge_index=edges), [-1], batch_size=4)
    assert batch.e_id.tolist() == [*range(8)] and "edge_weight" not in batch


def test_directions_that_differ_get_their_mean(caplog):
    graph = from_pyg(edge_index=BOTH_WAYS, edge_weight=torch.cat([WEIGHTS, 3 * WEIGHTS]))
    assert weights_of(graph)[1, 2] == 4 and "mean of the two" in caplog.text


def test_ones_are_no_weights_even_if_edges_repeat(tmp_path, caplog):
    edges, ones = ONE_WAY.repeat(1, 2), torch.ones(8)
    plain = digest(from_pyg(edge_index=ONE_WAY))
    assert digest(from_pyg(edge_index=edges, edge_weight=ones)) == plain
    assert digest(from_pyg(adj_t=torch.sparse_coo_tensor(edges, ones, (4, 4)))) == plain
    repeating = sp.csr_array((np.ones(3), [1, 1, 0], [0, 2, 3]))
    file = save_npz(tmp_path / "g.npz", repeating, sp.csr_array(np.eye(2)))
    assert not Graph.from_npz(file).info()["weighted"] and not caplog.messages


@pytest.mark.parametrize(
    ("fields", "notice"),
    [
        ({"edge_weight": -WEIGHTS}, "weights in edge_weight are left out"),
        ({"edge_weight": WEIGHTS * torch.nan}, "weights in edge_weight are left out"),
        ({"edge_weight": TWICE}, "Left out: edge_weight."),
        ({"edge_attr": WEIGHTS[:, None]}, "set data.edge_weight = data.edge_attr"),
        ({"edge_attr": torch.ones(4, 3), "pos": torch.ones(4, 2)}, "Left out: edge_attr, pos."),
        ({"y": torch.tensor([0.5])}, "y is left out"),
        ({"y": torch.full([4], -3)}, "y is left out for 4 nodes"),
    ],
)
def test_what_cannot_be_kept_is_named_and_the_rest_is_imported(fields, notice, caplog):
    assert digest(from_pyg(edge_index=ONE_WAY, **fields)) == digest(from_pyg(edge_index=ONE_WAY))
    assert notice in caplog.text


def test_further_splits_and_arrays_are_named(tmp_path, caplog):
    from_pyg(edge_index=ONE_WAY, train_mask=torch.eye(4, 2, dtype=torch.bool))
    matrix = sp.csr_array(np.eye(4, k=1))
    Graph.from_npz(save_npz(tmp_path / "g.npz", matrix, matrix, node_names=[*"abcd"]))
    assert "every split but the first" in caplog.text and "Left out: node_names." in caplog.text


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        ([0.5, 0.0, -1.0, torch.nan], "number"),
        ([[0.5, 1.0], [0.0, 0.0], [-1.0, 2.5], [torch.nan, torch.nan]], "vector"),
    ],
)
def test_a_real_y_reaches_the_loader(y, kind, caplog):
    y = torch.tensor(y)
    graph = from_pyg(edge_index=ONE_WAY, y=y)
    label = graph.stored.label()
    assert label.column.kind == kind and label.cells.known.tolist() == [True, True, True, False]
    (batch,) = NeighborLoader(graph.partition(2), [1], batch_size=4)
    assert batch.y.reshape(y.shape)[:3].equal(y[:3]) and not caplog.messages


def test_ogbs_weights_add_up_over_its_stages(tmp_path, caplog):
    further = {"edge_weight": [[1], [2], [3], [4]], "edge_year": [[2000]] * 4}
    (folder := ogb_folder(tmp_path, "ogbl_collab", **further) / "split/time").mkdir(parents=True)
    for stage, edge in (("valid", [1, 0]), ("test", [2, 5])):
        torch.save({"edge": np.array([edge]), "weight": np.array([7])}, folder / f"{stage}.pt")
    graph = Graph.from_dataset("ogb:ogbl-collab", cache_dir=tmp_path)
    assert weights_of(graph) == {(0, 1): 8, (1, 2): 2, (2, 3): 3, (3, 4): 4, (2, 5): 7}
    assert "Left out: edge_year." in caplog.text
