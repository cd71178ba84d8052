import gzip
import json

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_torch_csr_tensor

import graphfill
from graphfill import Graph, InputError, NeighborLoader
from graphfill.config import TrainConfig
from graphfill.tasks.link.split import split_edges
from graphfill.tasks.splits import split_nodes
from tests.graphs import save_npz


def test_batches_hold_the_datas_own_rows_and_edges():
    data = KarateClub()[0]
    edges = set(map(tuple, data.edge_index.T.tolist()))
    loader = NeighborLoader(Graph.from_pyg(data, parts=3), [3, 2], batch_size=10, shuffle=True)
    passes = [list(loader), list(loader)]
    for batch in passes[0]:
        assert all(batch[name].equal(data[name][batch.n_id]) for name in ("x", "y", "train_mask"))
        assert set(map(tuple, batch.n_id[batch.edge_index].T.tolist())) <= edges
        assert sum(batch.num_sampled_nodes) == batch.num_nodes == len(batch.n_id.unique())
    first, second = (
        torch.cat([b.n_id[: b.batch_size] for b in batches]).tolist() for batches in passes
    )
    assert len(loader) == 4 and first != second and sorted(first) == sorted(second) == [*range(34)]


def test_the_loader_drops_into_a_pyg_script():
    torch.manual_seed(0)
    model = GraphSAGE(16, 32, 2, 16)
    graph = Graph.generate(1000, 6000, 16, parts=2)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(3):
        for batch in NeighborLoader(graph, fanout=[5, 5], batch_size=100):
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            y = batch.y[: batch.batch_size]
            optimizer.zero_grad()
            F.cross_entropy(out, y).backward()
            optimizer.step()
    assert (out.argmax(1) == y).float().mean() > 0.9


def test_labels_keep_their_numbers_and_masks_may_list_nodes():
    y = torch.tensor([10, -1, 2, 2])
    edges = torch.tensor([[0, 1], [1, 2]])
    data = Data(
        torch.ones(4, 1), edges, y=y, train_mask=torch.tensor([0, 1]), test_mask=torch.tensor([3])
    )
    (batch,) = NeighborLoader(Graph.from_pyg(data), [1], batch_size=4)
    assert batch.y.equal(y) and batch.test_mask.tolist() == [False, False, False, True]
    with pytest.raises(InputError, match="more than one"):
        Graph.from_pyg(data.update({"val_mask": torch.tensor([1])}))


@pytest.mark.parametrize("fanout", [5, "5,5", [], [-2], [2.5]])
def test_a_fanout_that_is_no_list_of_counts_is_refused(fanout):
    with pytest.raises(InputError, match="fanout such as"):
        NeighborLoader(Graph.from_pyg(KarateClub()[0]), fanout)


@pytest.mark.parametrize("nodes", [["a"], [True, False], [34]])
def test_input_nodes_that_are_none_of_the_graphs_are_refused(nodes):
    with pytest.raises(InputError, match="input_nodes"):
        NeighborLoader(Graph.from_pyg(KarateClub()[0]), [1], input_nodes=nodes)


def test_torchs_sparse_layouts_give_the_same_graph():
    data = KarateClub()[0]
    packed = Data(
        data.x.to_sparse(),
        adj_t=to_torch_csr_tensor(data.edge_index),
        y=data.y,
        train_mask=data.train_mask,
    )
    assert (
        Graph.from_pyg(packed).stored.manifest.digest == Graph.from_pyg(data).stored.manifest.digest
    )


@pytest.mark.parametrize(
    "data",
    [Data(torch.ones(2, 1)), Data(torch.ones(2, 1), torch.tensor([[0], [5]])), "cora"],
    ids=str,
)
def test_data_that_is_no_graph_is_refused(data):
    with pytest.raises(InputError):
        Graph.from_pyg(data)


def test_a_pyg_data_set_from_its_cache(tmp_path, cli):
    (raw := tmp_path / "pyg/Amazon/Photo/raw").mkdir(parents=True)
    links = sp.csr_array(np.eye(6, k=1))
    save_npz(
        raw / "amazon_electronics_photo.npz",
        links,
        sp.csr_array(np.eye(6)),
        labels=np.arange(6) % 2,
    )
    cli("import", tmp_path / "graph", "--from", "pyg:Photo", "--cache-dir", tmp_path)
    info = json.loads(cli("info", tmp_path / "graph", "--json"))
    assert (info["nodes"], info["edges"], info["label"]["width"]) == (6, 5, 2)
    assert "no data set 'Nowhere'" in cli(
        "import", tmp_path / "b", "--from", "pyg:Nowhere", status=2
    )


def test_a_pyg_data_set_keeps_its_official_split(tmp_path):
    (raw := tmp_path / "pyg/Flickr/raw").mkdir(parents=True)
    sp.save_npz(raw / "adj_full.npz", sp.csr_matrix(np.eye(6, k=1)))
    np.save(raw / "feats.npy", np.arange(12.0).reshape(6, 2))
    (raw / "class_map.json").write_text(json.dumps({node: node % 2 for node in range(6)}))
    (raw / "role.json").write_text(json.dumps({"tr": [0, 3, 5], "va": [1], "te": [2, 4]}))
    graph = Graph.from_dataset("pyg:Flickr", cache_dir=tmp_path).partition(2).stored
    split = split_nodes(graph, TrainConfig(), np.ones(6, bool), official=True)
    ids = graph.topology.stable_ids
    assert [sorted(ids[part]) for part in vars(split).values()] == [[0, 3, 5], [1], [2, 4]]


def ogb_folder(cache, name, **files):
    files |= {
        "edge": [[0, 1], [1, 2], [2, 3], [3, 4]],
        "num-node-list": [[6]],
        "num-edge-list": [[4]],
    }
    for stem, rows in (files | {"node-feat": np.arange(12).reshape(6, 2) / 7}).items():
        file = cache / "ogb" / name / (f"{stem}.csv.gz" if "/" in stem else f"raw/{stem}.csv.gz")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            gzip.compress("".join(",".join(map(str, row)) + "\n" for row in rows).encode())
        )
    return cache / "ogb" / name


def test_an_ogb_node_data_set_keeps_its_official_split(tmp_path):
    stages = {
        "split/time/train": [[0], [1], [2]],
        "split/time/valid": [[3]],
        "split/time/test": [[4], [5]],
    }
    ogb_folder(tmp_path, "ogbn_arxiv", **stages, **{"node-label": [[0]] * 4 + [[1]] * 2})
    graph = Graph.from_dataset("ogb:ogbn-arxiv", cache_dir=tmp_path)
    metrics = graphfill.train(graph, task="classify", max_steps=2).metrics
    assert (metrics["validation"]["accuracy"], metrics["test"]["accuracy"]) == (1, 0)


def test_an_ogb_link_data_set_keeps_its_official_split(tmp_path):
    (folder := ogb_folder(tmp_path, "ogbl_collab") / "split/time").mkdir(parents=True)
    for stage, edges in (("valid", [[5, 0], [1, 0]]), ("test", [[2, 5], [0, 5]])):
        torch.save({"edge": np.array(edges)}, folder / f"{stage}.pt")
    graph = Graph.from_dataset("ogb:ogbl-collab", cache_dir=tmp_path, parts=2).stored
    split = split_edges(graph, graph.topology, TrainConfig(task="link"))
    assert (split.train.edges, split.validation.tolist(), split.test.tolist()) == (
        4,
        [[0, 5]],
        [[2, 5]],
    )
