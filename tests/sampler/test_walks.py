from functools import partial

import numpy as np
from hypothesis import given

from graphfill.runtime.budget import Budget
from graphfill.runtime.random import key
from graphfill.sampler import walks
from graphfill.sampler.random_walks import STRIDE_OF_STEP
from graphfill.sampler.walks import BAND_OF_STEP, BANDS, Walker
from tests.graphs import adjacency_of, random_topology, reordered, topologies

walker_of = partial(Walker, budget=Budget.of())


def dense_visits(walker, node):
    """[nodes, BANDS], by stable id."""
    visited, visits = walker.contexts(np.array([node]))
    out = np.zeros((walker.relation.nodes, BANDS))
    np.add.at(out, walker.relation.stable_ids[visited[0]], visits[0])
    return out


def expected_visits(adjacency, node):
    moves = adjacency / adjacency.sum(1, keepdims=True).clip(1e-9)
    out = np.zeros((len(adjacency), BANDS))
    here = np.eye(len(adjacency))[node]
    for band, stride in zip(BAND_OF_STEP, STRIDE_OF_STEP):
        here = here @ moves
        out[:, band] += here / stride
    out[node] = 0
    return out


def test_visits_follow_the_powers_of_the_transition_matrix():
    topology = random_topology(30, 70)
    everyone = np.ones(30, bool)
    draws = [
        dense_visits(walker_of(topology, everyone, 64, 30, key(n)), 3) / 64 for n in range(4000)
    ]
    assert np.abs(np.mean(draws, 0) - expected_visits(adjacency_of(topology), 3)).max() < 0.002


def test_the_first_two_hops_are_almost_exact():
    topology = random_topology(30, 70)
    found = dense_visits(walker_of(topology, np.ones(30, bool), 1024, 30, key(0)), 3)
    assert np.abs(found - 1024 * expected_visits(adjacency_of(topology), 3))[:, :2].max() < 5


@given(topologies())
def test_a_context_holds_other_visible_nodes_however_they_are_numbered(topology):
    plain = reordered(topology, topology.by_stable_id)
    walkers = [walker_of(t, t.stable_ids % 3 > 0, 33, 4, key(0)) for t in (topology, plain)]
    for node, stable_id in enumerate(topology.stable_ids):
        found = dense_visits(walkers[0], node)
        assert not found[stable_id].any() and not found[::3].any()
        assert np.array_equal(found, dense_visits(walkers[1], stable_id))


def test_a_short_context_keeps_the_strongest_entries():
    topology = random_topology(300, 900)
    everyone = np.ones(300, bool)
    full, short = (
        dense_visits(walker_of(topology, everyone, 512, k, key(0)), 5) for k in (300, 20)
    )
    kept = short.any(1)
    strength = full @ (1 / np.arange(1, BANDS + 1)) / np.diff(topology.indptr).clip(1) ** 0.5
    assert kept.sum() == 20 and np.array_equal(short[kept], full[kept])
    assert strength[kept].min() > 0.93 * strength[~kept].max()


def test_remembered_contexts_equal_fresh_ones(monkeypatch):
    arguments = random_topology(50, 120), np.ones(50, bool), 64, 8, key(0)
    remembering = walker_of(*arguments)
    remembering.contexts(np.arange(0, 50, 2))
    monkeypatch.setattr(walks, "CACHE_BYTES", 0)
    for kept, fresh in zip(
        remembering.contexts(np.arange(50)), walker_of(*arguments).contexts(np.arange(50))
    ):
        assert np.array_equal(kept, fresh)
