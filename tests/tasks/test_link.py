from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from sklearn.metrics import average_precision_score, roc_auc_score

import graphfill
from graphfill import Graph, InputError
from graphfill.config import Layout
from graphfill.models.registry import models_for
from graphfill.runtime.files.location import Location
from graphfill.runtime.pool import Threads
from graphfill.sampler import overlap
from graphfill.sampler.pairs import are_linked
from graphfill.store import writer
from graphfill.tasks.link.scores import pair_scores, rank_scores, ranks
from tests.devices import on_each_device
from tests.graphs import adjacency_of, edges_of, noise, reordered, topologies, topology_of
from tests.tables import shop
from tests.tasks.test_classify import task_of


@pytest.fixture(scope="module")
def graph():
    return Graph.from_tables(*shop(), parts=3)


@pytest.fixture(scope="module")
def run(graph):
    return link(graph, max_steps=40)


def link(graph, **settings):
    return graphfill.train(graph, **{"task": "link", "device": "cpu"} | settings)


def pairs_of(topology):
    return set(map(tuple, edges_of(topology).tolist()))


@on_each_device
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "sat"},
        {"model": "tests.own_models:Named", "fanout": "3,3"},
        {"preset": "paper", "learning_rate": 0.02},
        {"preset": "paper", "model": "sat"},
    ],
    ids=str,
)
def test_models_find_the_groups_that_counting_misses(graph, settings, device):
    column = link(graph, max_steps=60, device=device, **settings).metrics["columns"]["edges"]
    assert column["test"]["auc"] > 0.8 > column["baseline"]["test"]["auc"]


def test_a_graph_without_attributes_is_linked():
    assert link(Graph.generate(1000, 8000, 0), max_steps=40).metrics["test"]["auc"] > 0.8


def test_a_step_sees_neither_its_targets_nor_held_out_edges(graph):
    task = task_of(graph, task="link", batch_size=100)
    train, targets = pairs_of(task.split.train), []
    assert pairs_of(task.view.topology) == train and len(train) < 0.81 * graph.info()["edges"]
    for number in range(task.objective.steps_per_epoch):
        fold = task.objective.folds.step(number)
        own = set(map(tuple, fold.targets.tolist()))
        assert pairs_of(fold.view.topology) <= train - own
        targets += own
    assert sorted(targets) == sorted(train)


def test_held_out_edges_change_no_weight(graph, tmp_path):
    contents = graph.stored.contents()
    edges = edges_of(contents.topology)
    train, validation = edges[::2], edges[1::8]
    for name, test in (("a", edges[3::8]), ("b", edges[5::8])):
        held_out = np.concatenate([np.insert(validation, 2, 1, 1), np.insert(test, 2, 2, 1)])
        topology = reordered(
            topology_of(np.concatenate([train, validation, test]), 500),
            contents.topology.stable_ids,
        )
        data = replace(contents, topology=topology, held_out_edges=held_out)
        root = Location.of(tmp_path / name)
        writer.store(
            root, lambda pool, data=data: data, [], Layout(), nullcontext(Threads()), False
        )
    runs = [
        link(tmp_path / name, max_steps=15).record.result.trained_model.weights for name in "ab"
    ]
    encoder = [name for name in runs[0] if name.startswith("encoder")]
    assert encoder and all(np.array_equal(runs[0][name], runs[1][name]) for name in encoder)


def test_evaluation_negatives_are_edges_of_no_stage():
    graph = Graph.generate(40, 500, 0)
    edges, others = task_of(graph, task="link")._pairs("test", 1000)
    assert edges.shape == others.shape == (2, 50)
    assert are_linked(graph.stored.topology, *edges).all()
    assert not are_linked(graph.stored.topology, *others).any()


@pytest.mark.parametrize("model", models_for("link"))
def test_on_noise_every_model_is_at_chance(model):
    auc = link(noise(), model=model, split="0.6,0.1,0.3", max_steps=40).metrics["test"]["auc"]
    assert abs(auc - 0.5) < 3 * (1 / (6 * 0.3 * noise().info()["edges"])) ** 0.5


def test_given_pairs_are_scored_in_order_and_either_way_round(run):
    pairs = [("p0000", "p0005"), ("p0005", "p0000"), ("p0000", "p0001")]
    table = run.predict(pairs=pairs)
    alike, reverse, unlike = table["score"].to_pylist()
    assert list(zip(table["source"].to_pylist(), table["target"].to_pylist())) == pairs
    assert alike == pytest.approx(reverse, abs=1e-5) and 1 > alike > 0.5 > unlike > 0


def test_pairs_that_could_be_misread_are_refused(run, tmp_path):
    with pytest.raises(InputError, match="2 ids in each row"):
        run.predict(pairs=[["p0000"] * 3, ["p0001"] * 3])
    (file := tmp_path / "pairs.csv").write_text("p9998,p9999\np0000,p0001\n")
    with pytest.raises(InputError, match="no node 'p9998'"):
        run.predict(pairs=file)
    file.write_text("buyer,item\np0000,p0001\n")
    assert len(run.predict(pairs=file)) == 1


def test_a_complete_graph_has_no_scores():
    assert link(Graph.generate(10, 45, 2), max_steps=2).metrics["test"] == {}


def test_each_node_gets_its_best_strangers(run, graph):
    table = run.predict(top=4)
    sources, targets = (
        np.array([int(n[1:]) for n in table[c].to_pylist()]) for c in ("source", "target")
    )
    assert np.array_equal(sources, np.arange(500).repeat(4))
    found = {(min(pair), max(pair)) for pair in zip(sources, targets)}
    assert not found & pairs_of(graph.stored.topology) and (sources != targets).all()
    assert (np.diff(table["score"].to_numpy().reshape(500, 4)) <= 0).all()
    assert np.mean(sources % 5 == targets % 5) > 0.95
    again = run.predict(pairs=table.select(["source", "target"]))
    np.testing.assert_allclose(again["score"], table["score"], atol=1e-5)


def test_a_node_without_edges_gets_neighbours_by_its_attributes(run):
    edges, nodes = shop()
    newcomer = nodes.drop_null()[:1].to_pylist()[0]
    nodes = pa.Table.from_pylist([*nodes.to_pylist(), newcomer | {"id": "new"}])
    targets = run.predict(graph=Graph.from_tables(edges, nodes), ids=["new"], top=3)["target"]
    assert [int(name[1:]) % 5 for name in targets.to_pylist()] == [int(newcomer["id"][1:]) % 5] * 3


@given(topologies())
def test_common_neighbours_equal_matrix_products(topology):
    adjacency = adjacency_of(topology)
    first, second = np.indices(adjacency.shape).reshape(2, -1)
    expected = [
        (adjacency / adjacency.sum(0).clip(1) ** p @ adjacency).ravel() * (first != second)
        for p in (0, 0.5, 1)
    ]
    np.testing.assert_allclose(
        overlap.common_neighbors(topology, first, second).T, expected, rtol=1e-5
    )


def test_common_neighbours_of_a_hub():
    topology = topology_of([(0, leaf) for leaf in range(1, 200)] + [(200, 5), (200, 201)], 202)
    assert overlap.common_neighbors(topology, np.array([0]), np.array([200]))[
        0, [0, 2]
    ] == pytest.approx([1, 0.5])


def test_scores_equal_scikit_learns_even_with_ties():
    rng = np.random.default_rng(0)
    edges = rng.integers(2, 9, 70)
    others = rng.integers(0, 6, 90)
    truth = np.arange(160) < 70
    scores = np.concatenate([edges, others])
    expected = {"auc": roc_auc_score(truth, scores), "ap": average_precision_score(truth, scores)}
    assert pair_scores(edges, others) == pytest.approx(expected)
    places = ranks(np.array([5, 5]), np.array([[1, 2, 3], [9, 5, 5]]))
    assert rank_scores(places) == pytest.approx(
        {"mrr": 2 / 3, "hits@1": 0.5, "hits@3": 1, "hits@10": 1}
    )
