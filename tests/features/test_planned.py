"""Runs on a graph for which the machine has no free memory give the results of any other run."""

import numpy as np
import pytest

import graphfill
from graphfill import Graph
from graphfill.features.placement import planned_if_needed
from graphfill.features.planned import PlannedLists
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime import budget
from graphfill.runtime.budget import Budget
from graphfill.store import cache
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
