"""Runs on a graph for which the machine has no free memory give the results of any other run."""

import numpy as np
import pyarrow as pa
import pytest

import graphfill
from graphfill import Graph
from graphfill.features.hot import hottest_nodes
from graphfill.features.placement import planned_if_needed
from graphfill.features.planned import PlannedLists
from graphfill.features.store import LocalFeatureStore
from graphfill.ops import relabel
from graphfill.runtime import budget
from graphfill.runtime.budget import Budget
from graphfill.runtime.planned import sweep
from graphfill.store import arrays, cache
from tests.tables import shop

CASES = {
    "sat": ({"dtype": "int8"}, {}),
    "sat on sets": ({"sparse": True}, {"encoder": "sage"}),
    "api-gnn": ({}, {"task": "classify"}),
    "sage": ({}, {"task": "classify", "model": "sage"}),
    "link": ({"parts": 2}, {"task": "link"}),
}


@pytest.fixture
def squeeze(monkeypatch):
    """Call it with the bytes that are left for the graph."""

    def leave(size):
        monkeypatch.setattr(cache, "LEAST_BYTES", size)
        monkeypatch.setattr(budget, "_machine_memory", lambda: (1 << 30, 30_000))

    return leave


def outcome(graph, **settings):
    run = graphfill.train(graph, max_steps=8, device="cpu", **settings)
    return run.metrics["bytes"]["disk"], run.metrics["final_loss"], run.predict(device="cpu")


@pytest.mark.parametrize(("shape", "settings"), CASES.values(), ids=CASES)
def test_results_are_the_same_with_no_memory_free(squeeze, shape, settings):
    graph = Graph.generate(800, 3000, 16, missing=0.2, **shape)
    swept, *roomy = outcome(graph, **settings)
    assert not swept
    for left in (0, 25_000):  # for nothing, and for the lists alone
        squeeze(left)
        swept, *tight = outcome(graph, **settings)
        assert swept and tight == roomy


def test_a_weighted_table_is_filled_alike_with_no_memory_free(squeeze):
    edges, nodes = shop(300)
    edges = edges.append_column("w", [np.arange(len(edges)) % 5 + 1.0])
    graph = Graph.from_tables(edges, nodes, weight="w", directed=True)
    _, *roomy = outcome(graph)
    squeeze(0)
    assert list(outcome(graph)[1:]) == roomy


def test_a_bucket_is_swept_once_for_as_many_steps_as_the_cache_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(sweep, "SPAN_BYTES", (1 << 16, 1 << 20))
    graph = Graph.generate(20_000, 20_000, 64, out=f"memory://{tmp_path}")
    features, settings = graph.stored.manifest.size("column0.values"), {"device": "cpu"}
    settings |= {"task": "classify", "model": "sage", "fanout": "3,3", "batch_size": 32}
    settings |= {"max_steps": 100, "split": "0.8,0,0.001", "cache_dir": str(tmp_path)}
    tight = graphfill.train(graph, memory=1000, cache_size=features // 8, **settings).metrics
    assert tight["final_loss"] == graphfill.train(graph, **settings).metrics["final_loss"]
    # The columns' statistics take a pass for their sample, and one for their sums.
    read = tight["bytes"]
    assert read["bucket"] - 2 * features < 16 * (read["local"] - features)


def test_the_rows_of_hubs_are_kept_if_that_lengthens_the_windows():
    hubs = np.arange(4000) % 10
    edges = pa.table({"source": hubs, "target": np.arange(10, 4010)})
    nodes = pa.table({"id": np.arange(4010), "x": np.random.default_rng(0).random(4010)})
    graph = Graph.from_tables(edges, nodes).stored
    assert sorted(graph.topology.stable_ids[hottest_nodes(graph, 400, 800)]) == list(range(10))
    assert not len(hottest_nodes(graph, 400, 1 << 20))


def test_hashing_relabels_as_the_table_does(monkeypatch):
    seeds, others = np.split(np.random.default_rng(0).integers(99, size=300, dtype=np.int32), [9])
    by_table = relabel.relabel(seeds, others.copy(), 10_000)
    monkeypatch.setattr(relabel, "HASHED_FROM", 0)
    assert all(map(np.array_equal, relabel.relabel(seeds, others, 10_000), by_table))


def test_the_lists_get_the_free_memory_before_the_rows(squeeze):
    stored = Graph.generate(800, 3000, 16).stored
    found = []
    for left in (0, 25_000, 100_000):
        squeeze(left)
        graph = stored.within(Budget.of())
        store = planned_if_needed(LocalFeatureStore(graph), graph)
        found.append((isinstance(store.topology.lists, PlannedLists), store.planner is not None))
    assert found == [(True, True), (False, True), (False, False)]


def test_a_container_leaves_free_what_its_processes_do_not_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("9000\n")
    (tmp_path / "memory.stat").write_text("anon 5000\nfile 3000\nshmem 1000\n")
    assert (Budget.of().free, Budget.of().memory) == (3000, 2000)
    (tmp_path / "memory.max").write_text("max\n")
    assert Budget.of().free > 9000
