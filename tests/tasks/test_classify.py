import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch

import graphfill
from graphfill import Graph, InputError
from graphfill.config import TrainConfig
from graphfill.features.store import LocalFeatureStore
from graphfill.models import layerwise
from graphfill.models.registry import models_for
from graphfill.runtime.process_group import ProcessGroup
from graphfill.sampler.seeds import Seeds
from graphfill.tasks import TASKS
from graphfill.tasks.classify import smoothness
from tests.devices import needs_gpu, on_each_device
from tests.graphs import noise
from tests.tables import shop

ENCODERS = models_for("classify")
USER_MODULES = ["tests.own_models:Named", "tests.own_models:LazyAndNormalised"]


@pytest.fixture(scope="module")
def graph():
    return Graph.from_tables(*shop(), label="brand", parts=3)


@pytest.fixture(scope="module")
def run(graph):
    return classify(graph, max_steps=40)


def classify(graph, **settings):
    return graphfill.train(graph, **{"task": "classify", "device": "cpu"} | settings)


def task_of(graph, device="cpu", rank=0, size=1, **settings):
    torch.manual_seed(0)
    config = TrainConfig(dropout=0, **settings)
    kind = TASKS[config.task]
    process_group = ProcessGroup(torch.device(device), rank, size)
    return kind(
        graph.stored,
        LocalFeatureStore(graph.stored),
        kind.resolve(graph.stored, config),
        process_group,
    )


def terms_and_gradients(task):
    terms = task.objective.model(task.objective.step(3).batch)
    sum(terms.values()).backward()
    weights = [w for name, w in task.objective.model.named_parameters() if "never_used" not in name]
    return torch.cat(
        [torch.stack([*terms.values()]).detach(), *(w.grad.flatten() for w in weights)]
    ).cpu()


@on_each_device
@pytest.mark.parametrize("model", [*ENCODERS, *USER_MODULES, "torch_geometric.nn:GraphSAGE"])
def test_every_model_learns_and_labels_every_node(graph, model, device):
    run = classify(graph, model=model, max_steps=40, device=device)
    assert run.metrics["test"]["accuracy"] > 0.9
    rows = run.predict(device=device).to_pylist()
    assert [row["id"] for row in rows] == shop()[1]["id"].to_pylist()
    assert np.mean([row["label"] == f"brand{n % 5}" for n, row in enumerate(rows)]) > 0.95


@pytest.mark.parametrize("task", ["classify", "link"])
@pytest.mark.parametrize("model", [*ENCODERS, USER_MODULES[0]])
@pytest.mark.parametrize("batch_size", [2, 40])
def test_three_workers_shards_add_up_to_one_workers_step(graph, task, model, batch_size):
    def shard(rank, size):
        return terms_and_gradients(
            task_of(graph, "cpu", rank, size, task=task, model=model, batch_size=batch_size)
        )

    torch.testing.assert_close(
        sum(shard(r, 3) for r in range(3)), shard(0, 1), atol=2e-4, rtol=1e-3
    )


@needs_gpu
@pytest.mark.parametrize("task", ["classify", "link"])
@pytest.mark.parametrize("model", ENCODERS)
def test_a_gpu_takes_the_same_step(graph, task, model):
    cpu, gpu = (
        terms_and_gradients(task_of(graph, d, task=task, model=model)) for d in ("cpu", "cuda")
    )
    torch.testing.assert_close(gpu, cpu, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["api-gnn", "gcn", "sage", "gat", "mlp"])
def test_layer_by_layer_equals_one_batch(graph, model, monkeypatch):
    monkeypatch.setattr(layerwise, "CHUNK_EDGES", 200)
    task = task_of(graph, task="classify", model=model, fanout="-1,-1,-1")
    nodes = np.array([7, 300, 7, 41])
    expected, _ = task.predictor.state.encoder(
        task.predictor.loader.load(task.view, Seeds(nodes, 0, step=0))
    )
    torch.testing.assert_close(task.predictor.embeddings(task.view, nodes), expected)


def test_several_labels_a_node():
    edges, nodes = shop()
    labels = [[f"a{n % 5}", f"b{n % 5 % 2}"] if n % 7 else None for n in range(500)]
    run = classify(
        Graph.from_tables(edges, nodes.append_column("kinds", [labels]), label="kinds"),
        max_steps=80,
    )
    assert min(run.metrics["test"]["f1"], run.metrics["test"]["accuracy"]) > 0.9
    assert sorted(run.predict(ids=["p0007"])["label"].to_pylist()) == ["a2", "b0"]


def test_the_users_split_is_followed_and_held_out_labels_change_no_weight(tmp_path):
    edges, nodes = shop()
    stages = np.array(["train"] * 300 + ["valid"] * 100 + ["Test"] * 100)
    for name, test_label in (("a", "brand0"), ("b", "a new class")):
        labels = np.where(stages == "Test", test_label, [f"brand{n % 5}" for n in range(500)])
        table = (
            nodes.drop_columns("brand")
            .append_column("y", [labels])
            .append_column("stage", [stages])
        )
        graph = Graph.from_tables(edges, table, label="y")
        run = classify(graph, out=tmp_path / name, split_column="stage", max_steps=40)
        assert run.metrics["test"]["accuracy"] == pytest.approx(0.2 if name == "a" else 0, abs=0.02)
        assert "stage" not in [
            stats.column.name for stats in run.record.result.trained_model.column_stats
        ]
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in "ab"}) == 1


@pytest.mark.parametrize("model", ENCODERS)
def test_on_noise_every_model_is_at_chance(model):
    runs = [
        classify(noise(), model=model, split="0.4,0.1,0.5", max_steps=60, seed=s) for s in range(3)
    ]
    accuracy = np.mean([run.metrics["test"]["accuracy"] for run in runs])
    # The three splits test about 1,000 distinct nodes.
    assert abs(accuracy - 1 / 4) < 3 * (1 / 4 * 3 / 4 / 1000) ** 0.5


@pytest.mark.parametrize("model", ["sat", "neighbor-mean", "propagation", "popular"])
def test_on_noise_completion_is_at_chance(model):
    run = graphfill.train(noise(), model=model, fill="colour", split="0.4,0.1,0.5", max_steps=60)
    assert abs(run.metrics["test"]["accuracy"] - 1 / 4) < 3 * (1 / 4 * 3 / 4 / 600) ** 0.5


def test_embeddings_for_chosen_nodes_are_deterministic(run, tmp_path, cli):
    everything = run.predict(embeddings=True)
    assert everything == run.predict(embeddings=True) and len(everything) == 500
    (tmp_path / "ids.txt").write_text("p0009\np0002\n")
    run.write_predictions(tmp_path / "out.csv", embeddings=True, ids=tmp_path / "ids.txt")
    rows = pyarrow.csv.read_csv(tmp_path / "out.csv").to_pylist()
    assert [row["id"] for row in rows] == ["p0009", "p0002"]
    assert json.loads(rows[1]["embedding"]) == pytest.approx(
        everything["embedding"][2].as_py(), abs=1e-4
    )
    with pytest.raises(InputError, match="row 2: the graph has no node 'q'"):
        run.predict(ids=["p0001", "q"])


def test_attention_sums_to_one_over_a_nodes_neighbours(run):
    edges = shop()[0].to_pylist()
    around = {
        e[b]
        for e in edges
        for a, b in (("source", "target"), ("target", "source"))
        if e[a] == "p0003"
    }
    rows = run.attention("p0003").to_pylist()
    first, second = ([row for row in rows if row["layer"] == layer] for layer in (1, 2))
    assert {row["neighbor"] for row in first} == around - {"p0003"}
    assert {row["topology_attention"] for row in first} == {None}
    for name in ("attribute_attention", "topology_attention"):
        assert sum(row[name] for row in second) == pytest.approx(1, abs=1e-5)
    assert list(first[0]["group_attention"]) == ["price", "tags", "title", "look"]
    assert sum(first[0]["group_attention"].values()) == pytest.approx(1, abs=1e-5)


def test_smoothness_runs_from_alike_to_opposite():
    assert smoothness(torch.tensor([[1.0, 1], [2, 2]])) == pytest.approx(0, abs=1e-6)
    assert smoothness(torch.tensor([[1.0, 0], [-3, 0]])) == 1


@pytest.mark.parametrize("task", ["classify", "link"])
def test_a_hub_with_a_million_neighbours_needs_no_flags(task):
    leaves = np.arange(1, 1_000_001)
    nodes = pa.table({"id": np.arange(2000), "x": np.arange(2000) % 2, "y": np.arange(2000) % 2})
    graph = Graph.from_tables(pa.table({"a": 0 * leaves, "b": leaves}), nodes, label="y")
    run = graphfill.train(graph, task=task, max_steps=20, split="0.98,0.002,0.002")
    scores = run.metrics["test"]
    assert scores["accuracy" if task == "classify" else "auc"] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "tests.own_models:Demanding"}, "requires temperature"),
        ({"model": "tests.nowhere:Net"}, "cannot be imported"),
        ({"model": "tests.own_models:Cached"}, "cached=True"),
        ({"model": "tests.own_models:TakesData"}, "must take x"),
        ({"model": "json:loads"}, "not a subclass"),
        ({"model": "popular"}, "--model takes api-gnn"),
        ({"model": "gcn", "variant": "a-gnn"}, "--variant applies only"),
        ({"split_column": "tags"}, "no category named 'tags'"),
    ],
)
def test_settings_that_cannot_work_are_refused(graph, settings, message):
    with pytest.raises(InputError, match=message):
        classify(graph, **settings)


def test_rows_of_zeros_and_ones_are_several_labels():
    nodes = pa.table({"id": [1, 2, 3], "y": [[1, 0, 1], [0, 0, 0], None]})
    label = Graph.from_tables(pa.table({"a": [1], "b": [2]}), nodes, label="y").stored.label()
    assert label.cells.matrix.dense(3).tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert label.cells.known.tolist() == [True, True, False]


@pytest.mark.parametrize("labels", [np.arange(50) % 3 - 1, np.arange(50) / 7])
def test_labels_that_may_not_be_classes_are_asked_about(labels):
    tables = pa.table({"a": [1], "b": [2]}), pa.table({"id": np.arange(50), "y": labels})
    with pytest.raises(InputError, match="--kind"):
        Graph.from_tables(*tables, label="y")
    assert Graph.from_tables(*tables, label="y", kind="y=category").info()["label"]


def test_a_graph_without_labels_is_refused():
    with pytest.raises(InputError, match="--label"):
        classify(Graph.from_tables(*shop(50)))
