import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.special import expit

import graphfill
from graphfill import Graph, GraphfillError, InputError, Run
from graphfill.features.types.ranking import ranking_totals
from graphfill.features.view import any_known
from graphfill.models.sat.objective import mmd
from graphfill.ops.platt import Platt
from graphfill.sampler.seeds import Split
from tests.devices import on_each_device
from tests.tables import shop


def train(graph, **settings):
    return graphfill.train(graph, **{"device": "cpu"} | settings)


@on_each_device
def test_sat_beats_the_simple_baselines(sets, device):
    models = ("sat", "neighbor-mean", "popular")
    runs = [train(sets, model=model, split="0.5,0.2,0.3", device=device) for model in models]
    sat, neighbors, popular = (run.metrics["test"]["recall@10"] for run in runs)
    assert sat > neighbors > popular
    column = runs[0].metrics["columns"]["attributes"]
    assert [column[name]["test"]["recall@10"] for name in ("baseline", "popular")] == [
        neighbors,
        popular,
    ]
    assert runs[0].metrics["test"]["ece"] < 0.05


@pytest.mark.parametrize("shift", [0, 1], ids=["alike", "unlike"])
def test_every_kind_is_learned_whether_or_not_neighbours_are_alike(shift):
    graph = Graph.from_tables(*shop(1000, shift=shift))
    scores = train(graph, fill=["brand", "price", "tags", "look"]).metrics["columns"]
    assert scores["brand"]["test"]["accuracy"] > 0.9
    assert scores["tags"]["test"]["recall@10"] > 0.9
    for name in ("price", "look"):
        assert scores[name]["test"]["rmse"] < 0.7 * scores[name]["popular"]["test"]["rmse"]


@pytest.mark.parametrize("encoder", ["gcn", "sage", "gat"])
def test_the_papers_form_learns(encoder):
    run = train(
        Graph.from_tables(*shop()), fill="brand", preset="paper", encoder=encoder, epochs=60
    )
    assert run.metrics["test"]["accuracy"] > 0.9


@pytest.mark.parametrize("form", [{}, {"preset": "paper"}, {"model": "propagation"}], ids=str)
def test_the_test_nodes_attributes_change_no_weight(tmp_path, form):
    edges, nodes = shop()
    graph = Graph.from_tables(edges, nodes)
    known = np.flatnonzero(any_known(graph.stored, [0, 1, 2]))
    test = Split.draw(known, np.arange(500), (0.8, 0.1, 0.1), seed=0).test

    rows = nodes.to_pylist()
    for node in test:  # new values, unseen ones, and cells that were blank
        rows[node] |= {"brand": f"a{node % 3}", "price": -1e9, "tags": ["0"], "title": f"x{node}"}
        rows[node]["look"] = None
    changed = Graph.from_tables(edges, pa.Table.from_pylist(rows))

    runs = [
        train(g, out=tmp_path / k, max_steps=40, **form) for k, g in (("a", graph), ("b", changed))
    ]
    assert runs[0].metrics["test"] != runs[1].metrics["test"]
    first, second = ((tmp_path / k / "weights.safetensors").read_bytes() for k in "ab")
    assert first == second


def test_partitions_and_prefetching_change_no_result():
    tables, threads = shop(), torch.get_num_threads()
    settings = {"max_steps": 20, "dropout": 0}
    whole = train(Graph.from_tables(*tables), **settings).metrics
    torch.set_num_threads(1)  # which leaves no thread for the loader
    cut = train(Graph.from_tables(*tables, parts=5), **settings).metrics
    torch.set_num_threads(threads)
    assert cut["final_loss"] == pytest.approx(whole["final_loss"], rel=1e-4)
    assert cut["test"]["rmse"] == pytest.approx(whole["test"]["rmse"], rel=1e-3)


def test_early_stopping_keeps_the_best_step(sets):
    run = train(sets, patience=2)
    costs = {entry["step"]: entry["validation"]["cost"] for entry in run.history}
    assert run.metrics["best_step"] == min(costs, key=costs.get)
    assert run.metrics["steps"] < 3 * run.config.epochs
    assert train(sets, max_steps=run.metrics["best_step"]).metrics["test"] == run.metrics["test"]


def test_a_tiny_graph_without_validation_still_fills():
    nodes = pa.table({"id": [1, 2, 3], "colour": ["red", None, "red"], "size": [2, 2, None]})
    run = train(
        Graph.from_tables(pa.table({"a": [1], "b": [2]}), nodes), split="1,0,0", max_steps=5
    )
    colour, size = run.predict().to_pylist()
    assert (colour["value"], colour["score"]) == ("red", 1)
    assert float(size["value"]) == 2
    assert run.metrics["test"] == {}


def test_a_run_is_found_again_and_never_replaced_unasked(sets, tmp_path):
    first = train(sets, out=tmp_path, max_steps=3)
    assert train(sets, out=tmp_path, max_steps=3, workers=2).metrics == first.metrics
    with pytest.raises(InputError, match="another --seed"):
        train(sets, out=tmp_path, max_steps=3, seed=1)
    with pytest.raises(InputError, match="another graph"):
        train(Graph.generate(600, 900, 8), out=tmp_path, max_steps=3)
    assert Run.open(tmp_path).metrics == first.metrics
    assert train(sets, out=tmp_path, max_steps=4, overwrite=True).metrics["steps"] == 4


def test_a_loss_that_is_not_finite_stops_the_run(sets, tmp_path, monkeypatch):
    monkeypatch.setattr("graphfill.ops.likelihoods.Multinomial.loss", lambda _, o, t: o[:, 0] / 0)
    with pytest.raises(GraphfillError, match="not finite"):
        train(sets, out=tmp_path / "run", max_steps=2)
    assert not (tmp_path / "run").exists()


def test_a_row_per_node_is_refused_past_its_limit(sets, monkeypatch):
    monkeypatch.setattr("graphfill.models.sat.config.EMBEDDING_BYTES", 1000)
    with pytest.raises(InputError, match="--encoder walk"):
        train(sets, encoder="gcn")


def test_recall_and_ndcg_by_hand():
    hits = torch.zeros(1, 50).index_fill(1, torch.tensor([0, 14]), 1)
    scores = ranking_totals(hits.numpy(), np.array([12]))
    ideal = sum(1 / np.log2(rank + 2) for rank in range(12))
    assert [scores["recall@10"], scores["recall@20"]] == pytest.approx([1 / 12, 2 / 12])
    assert [scores["ndcg@10"], scores["ndcg@20"]] == pytest.approx([1 / ideal, 1.25 / ideal])


def test_calibration_follows_a_curve_and_keeps_the_order():
    rng = np.random.default_rng(0)
    log_odds = np.sort(rng.normal(size=40000))
    true = expit(np.where(log_odds > 0, 0.3, 3) * log_odds - 1)
    probabilities = Platt.fit(log_odds, rng.random(40000) < true)(log_odds)
    assert np.abs(probabilities - true).mean() < 0.01 and (np.diff(probabilities) > 0).all()
    assert Platt.fit(log_odds[:0], log_odds[:0], 2)(log_odds) == pytest.approx(expit(log_odds + 2))


def test_discrepancy_tells_distributions_apart():
    first, second = torch.randn(2, 256, 64, generator=torch.Generator().manual_seed(0))
    assert 4 * mmd(first, second) < mmd(first, second + 1)
