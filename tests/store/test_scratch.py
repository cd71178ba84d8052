"""What import and generate ask of the disk, and what they show meanwhile."""

import shutil
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfill import Graph
from graphfill.errors import GraphfillError
from graphfill.runtime import progress
from graphfill.runtime.budget import Budget
from graphfill.runtime.maps import discard
from graphfill.runtime.sparse import offsets
from graphfill.sampler.filtered_lists import FilteredLists
from graphfill.store.reorder import Reordering
from tests.tables import shop


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 99), st.booleans())
def test_arrays_past_the_budget_are_reordered_as_in_memory(tmp_path_factory, seed, consuming):
    rng, budget = np.random.default_rng(seed), Budget(1, tmp_path_factory.mktemp("scratch"), 0)
    order, indptr = rng.permutation(5000), offsets(rng.geometric(0.1, 5000) - 1)
    rows, lists = rng.random((5000, 9)), rng.integers(5000, size=indptr[-1], dtype=np.int32)
    reordering = Reordering(order, budget, consuming)
    found = reordering.rows(budget.join([rows], rows.dtype).reshape(rows.shape))
    assert np.array_equal(np.concatenate([*found.read()]), rows[order])
    new_indptr = reordering.offsets(indptr)
    found = reordering.lists(indptr, budget.join([lists], np.int32), new_indptr, nodes=True)
    expected = np.concatenate([lists[indptr[node] : indptr[node + 1]] for node in order])
    assert np.array_equal(order[np.concatenate([*found.read()])], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux punches holes")
def test_only_a_slice_of_a_scratch_array_is_discarded(tmp_path):
    scratch = Budget(1, tmp_path, 0).join([np.ones(50_000, np.uint8)], np.uint8)
    users = np.memmap(tmp_path / "users", np.uint8, "w+", shape=50_000)
    users[:] = 1
    discard(scratch[100:40_000])
    discard(users)
    assert users.all() and scratch[:100].all() and scratch[40_000:].all() and not scratch.all()


@given(st.lists(st.lists(st.booleans(), max_size=300), min_size=1))
def test_filtered_lists_give_the_entries_that_are_kept(chunks):
    kept = np.array([flag for chunk in chunks for flag in chunk], bool)
    filtered = FilteredLists(np.arange(len(kept)), Budget.of())
    for chunk in chunks:
        filtered.append(np.array(chunk, bool))
    assert np.array_equal(filtered.finish().whole(), np.flatnonzero(kept))


def test_a_graph_that_the_disk_cannot_hold_is_refused_before_the_work(tmp_path, monkeypatch):
    with pytest.raises(GraphfillError, match=r"will take about .* GB, and the disk of .* free"):
        Graph.generate(2 * 10**9, 10**14, 128, out=tmp_path / "graph")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=9000, free=1000))
    with pytest.raises(GraphfillError, match="The graph will take"):
        Graph.from_tables(*shop(300), out=tmp_path / "graph")
    with pytest.raises(GraphfillError, match="another --cache-dir"):
        Graph.generate(1000, 5000, 8, memory="1kB", out=f"memory://{tmp_path}")
    assert not list(tmp_path.iterdir())


def test_a_log_gets_the_stage_and_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    said = ""
    with progress.showing_stages("import", shown=True):
        progress.begin_stage("sorting edges", 4)(1)
        while "25%" not in said:
            time.sleep(0.01)
            said += capsys.readouterr().err
    assert "import: sorting edges, 25%, about 0:00:0" in said
