import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, kstest

from graphfill.runtime.random import draw_each, key, normal
from graphfill.sampler.pairs import NONE, sample_negatives, sample_positives
from graphfill.sampler.seeds import Schedule, Split
from tests.graphs import neighbors_of, topologies, topology_of


@given(topologies())
def test_positives_are_allowed_neighbours_and_negatives_are_strangers(topology):
    nodes = np.arange(topology.nodes, dtype=np.int32)
    streams, allowed = draw_each(key(0), nodes), nodes % 2 == 0
    linked = sample_positives(topology, nodes, allowed, streams)
    unlinked = sample_negatives(topology, nodes, topology.by_stable_id, streams)
    for node in nodes:
        around = neighbors_of(topology, node)
        assert linked[node] in [NONE, *(other for other in around if allowed[other])]
        assert unlinked[node] not in [node, *around]


def test_pairs_are_uniform():
    topology = topology_of([(0, leaf) for leaf in range(1, 11)], 30)
    nodes = np.zeros(9000, np.int32)
    streams = draw_each(key(0), np.arange(9000))
    linked = np.bincount(sample_positives(topology, nodes, np.ones(30, bool), streams))[1:]
    unlinked = np.bincount(sample_negatives(topology, nodes, topology.by_stable_id, streams))[11:]
    assert (len(linked), len(unlinked)) == (10, 19)
    assert min(chisquare(linked).pvalue, chisquare(unlinked).pvalue) > 0.001


def test_normal_numbers_are_normal_and_keyed_by_their_counter():
    numbers = normal(key(0), np.arange(500), 64)
    assert kstest(numbers.ravel(), "norm").pvalue > 0.001
    assert np.array_equal(normal(key(0), np.array([17]), 64)[0], numbers[17])


@given(st.integers(0, 200), st.sampled_from([(0.8, 0.1, 0.1), (0.4, 0.1, 0.5), (1, 0, 0)]))
def test_a_split_covers_the_nodes_once_in_its_shares(count, shares):
    split = Split.draw(np.arange(count), np.arange(count), shares, 0)
    parts = split.train, split.validation, split.test
    assert sorted(np.concatenate(parts)) == list(range(count))
    assert all(abs(len(part) - share * count) <= 1 for part, share in zip(parts, shares))


def test_observing_fewer_nodes_keeps_the_held_out_ones():
    nodes = np.arange(100)
    full, sparse = (Split.draw(nodes, nodes, (share, 0.1, 0.5), 0) for share in (0.4, 0.1))
    assert np.array_equal(full.test, sparse.test) and np.array_equal(
        full.validation, sparse.validation
    )
    assert len(sparse.train) == 10


def test_an_epoch_visits_each_seed_once_in_a_new_order():
    nodes = np.arange(10, 60)
    schedule = Schedule(nodes, np.arange(60), 16, 0)
    epochs = [
        np.concatenate([schedule.seeds(4 * e + s, np.copy).nodes for s in range(4)]) for e in (0, 1)
    ]
    assert all(sorted(epoch) == list(nodes) for epoch in epochs)
    assert not np.array_equal(*epochs)
