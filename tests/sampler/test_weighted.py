"""Sampling by weight, against probabilities that are worked out plainly."""

from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.stats import chisquare

from graphfill import Graph
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.budget import Budget
from graphfill.runtime.random import draw_each, key
from graphfill.sampler.device.relation import DeviceRelation
from graphfill.sampler.labor import sample_labor, sample_labor_edges
from graphfill.sampler.neighbors import sample_edges, sample_hop
from graphfill.sampler.pairs import sample_positives
from graphfill.sampler.walks import Walker
from graphfill.sampler.weighted import importance_weights
from tests.devices import TRITON_DEVICE
from tests.graphs import weighted_relation
from tests.sampler.test_walks import dense_visits, expected_visits

WEIGHTS = np.array([7, 1, 0.25, 3, 12])


def stars(weights, count):
    """The relation, and its `count` hubs. Each hub's leaves are its own, and follow it."""
    hubs = np.arange(count, dtype=np.int32) * (len(weights) + 1)
    leaves = (hubs[:, None] + np.arange(1, len(weights) + 1)).ravel()
    edges = np.stack([leaves, hubs.repeat(len(weights))], 1)
    return weighted_relation(edges, np.tile(weights, count), leaves[-1] + 1), hubs


def probability_of(order, weights):
    """That successive draws without replacement give these entries in this order."""
    taken = weights[list(order)]
    return np.prod(taken / (weights.sum() - taken.cumsum() + taken))


@pytest.mark.parametrize("sample", [sample_hop, sample_labor])
@pytest.mark.parametrize(("weights", "fanout"), [([7, 1], 1), (WEIGHTS, 2), (WEIGHTS, 4)])
def test_subsets_are_as_likely_as_by_successive_draws(sample, weights, fanout):
    relation, hubs = stars(weights := np.array(weights), 20_000)
    leaves = sample(relation, hubs, fanout, key(0))[1].reshape(-1, fanout) - hubs[:, None] - 1
    found, expected = Counter(map(frozenset, leaves.tolist())), Counter()
    for order in permutations(range(len(weights)), fanout):
        expected[frozenset(order)] += len(hubs) * probability_of(order, weights)
    assert found.keys() <= expected.keys()
    assert chisquare([found[subset] for subset in expected], [*expected.values()]).pvalue > 0.001


@pytest.mark.parametrize("sample", [sample_hop, sample_labor])
def test_the_lightest_edges_are_reached_and_those_without_weight_are_not(sample):
    relation, hubs = stars([1e30, 0, 1e-30, 1e-30, 0], 50)
    leaves = sample(relation, hubs, 2, key(0))[1].reshape(-1, 2) - hubs[:, None] - 1
    assert set(map(frozenset, leaves.tolist())) == {frozenset([0, 2]), frozenset([0, 3])}
    assert relation.degrees(np.arange(3)).tolist() == [3, 1, 0]


def test_positives_follow_the_weights():
    relation, hubs = stars(WEIGHTS, 20_000)
    found = sample_positives(relation, hubs, np.ones(relation.nodes, bool), draw_each(key(), hubs))
    expected = len(hubs) * WEIGHTS / WEIGHTS.sum()
    assert chisquare(np.bincount(found - hubs - 1), expected).pvalue > 0.001


@pytest.mark.parametrize("sample", [sample_edges, sample_labor_edges])
@pytest.mark.parametrize("fanout", [1, 3, 5, -1])
def test_importance_weights_estimate_the_weighted_mean(sample, fanout):
    relation, hubs = stars(WEIGHTS, 20_000)
    indptr, leaves, edge_ids = sample(relation, hubs, fanout, key(0))
    factors = importance_weights(relation, hubs, indptr, edge_ids)
    assert np.allclose(factors.reshape(len(hubs), -1).mean(1), 1)
    totals = np.bincount(leaves - hubs.repeat(np.diff(indptr)) - 1, factors)
    assert np.allclose(totals / len(leaves), WEIGHTS / WEIGHTS.sum(), atol=0.01)


def test_visits_follow_the_weighted_transition_matrix():
    rng = np.random.default_rng(0)
    edges, weights = rng.integers(30, size=(70, 2)), rng.exponential(size=70) ** 2
    relation, adjacency = weighted_relation(edges, weights, 30), np.zeros((30, 30))
    np.add.at(adjacency, tuple(edges.T), weights * (edges[:, 0] != edges[:, 1]))
    expected = expected_visits(adjacency + adjacency.T, 3)
    walkers = [
        Walker(relation, np.ones(30, bool), 1024, 30, key(n), Budget.of()) for n in range(300)
    ]
    visits = np.array([dense_visits(walker, 3) for walker in walkers])
    assert np.abs(visits.mean(0) / 1024 - expected).max() < 0.003
    assert np.abs(visits[0] - 1024 * expected)[:, :2].max() < 5  # they are still stratified


def graph_with_hubs(weights=None, **settings):
    rng = np.random.default_rng(0)
    sources, targets = np.unique(np.sort((90 * rng.random((900, 2)) ** 2).astype(int)), axis=0).T
    weights = (
        rng.integers(6, size=len(sources)) ** 3 if weights is None else [weights] * len(sources)
    )
    edges = pa.table({"a": sources, "b": targets, "w": weights})
    return Graph.from_tables(
        edges, pa.table({"id": range(100)}), **{"weight": "w"} | settings
    ).stored


def samples(relation):
    """From every sampler, by stable id."""
    nodes, ids, everyone = relation.by_stable_id, relation.stable_ids, np.ones(100, bool)
    hops = [sample(relation, nodes, 3, key(1))[1] for sample in (sample_hop, sample_labor)]
    visited, visits = Walker(relation, everyone, 33, 8, key(2), Budget.of()).contexts(nodes)
    positives = sample_positives(relation, nodes, everyone, draw_each(key(3), np.arange(100)))
    found = [*hops, visited, positives[positives >= 0]]
    return [ids[each].tolist() for each in found], visits.tolist()


def test_equal_weights_sample_as_none_do():
    assert samples(graph_with_hubs(2.5).sampled) == samples(graph_with_hubs(weight=None).sampled)


@pytest.mark.parametrize("directed", [False, True])
def test_samples_depend_on_neither_the_partitioning_nor_where_the_arrays_are(directed, tmp_path):
    local = LocalFeatureStore(graph_with_hubs(directed=directed)).topology
    in_bucket = graph_with_hubs(directed=directed, parts=3, out=f"memory://{tmp_path}")
    remote = in_bucket.within(Budget(1, tmp_path, 0)).sampled
    assert samples(remote) == samples(local)

    # As a worker has them that keeps a copy of some lists.
    lists = np.concatenate([remote.neighbors * 0, remote.neighbors])
    moved = replace(remote, lists=lists, addresses=remote.indptr[:-1] + remote.indptr[-1])
    weights = []
    for relation in (local, remote, moved):
        _, neighbors, edge_ids = sample_edges(relation, relation.by_stable_id, 3, key(1))
        assert relation.stable_ids[neighbors].tolist() == samples(local)[0][0]
        weights.append(relation.weights_of(edge_ids).tolist())
    assert weights[0] == weights[1] == weights[2]


@pytest.mark.parametrize("directed", [False, True])
def test_the_device_samples_what_numba_does(directed):
    neighbors, pairs, walks = (
        pytest.importorskip(f"graphfill.sampler.device.{name}")
        for name in ("neighbors", "pairs", "walks")
    )
    relation = LocalFeatureStore(graph_with_hubs(directed=directed, parts=2)).topology
    copy = DeviceRelation.of(relation, TRITON_DEVICE)
    nodes, allowed = np.arange(100, dtype=np.int32), np.arange(100) % 3 > 0
    keys = draw_each(key(), nodes)
    d_nodes, d_allowed, d_keys = (
        torch.from_numpy(array).to(TRITON_DEVICE) for array in (nodes, allowed, keys.view(np.int64))
    )

    def assert_same(found, expected):
        assert [each.tolist() for each in found] == [each.tolist() for each in expected]

    for fanout in (-1, 0, 1, 4, 30):
        block = neighbors.sample_hop(copy, d_nodes, fanout, key())
        indptr, sources, edge_ids = sample_edges(relation, nodes, fanout, key())
        weights = importance_weights(relation, nodes, indptr, edge_ids)
        assert_same([block.indptr, block.sources, block.weights], [indptr, sources, weights])
    assert_same(
        pairs.sample_pairs(copy, d_nodes, d_allowed, d_nodes, d_keys.repeat(2))[0],
        sample_positives(relation, nodes, allowed, keys),
    )
    assert_same(
        walks.contexts(copy, d_allowed, d_nodes, 33, 8, key()),
        Walker(relation, allowed, 33, 8, key(), Budget.of()).contexts(nodes),
    )
