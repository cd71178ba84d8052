import subprocess
import sys
from collections import Counter
from dataclasses import replace
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from graphfill import InputError
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.random import below, draw, draw_each, key
from graphfill.runtime.sparse import offsets
from graphfill.sampler import samplers
from graphfill.sampler.floyd import COMPARE_UP_TO, choose
from graphfill.sampler.labor import sample_labor
from graphfill.sampler.subgraph import Block
from tests.graphs import neighbors_of, random_topology, reordered, topologies, topology_of


def sample_neighbors(*arguments):
    """With arrays in place of tensors."""
    sample = samplers.sample_neighbors(*arguments)
    blocks = [Block(block.indptr.numpy(), block.sources.numpy()) for block in sample.blocks]
    return replace(sample, nodes=sample.nodes.numpy(), blocks=blocks)


def picks(sample, topology):
    """For each layer, each destination's sampled neighbours, all by stable id."""
    ids = topology.stable_ids[sample.nodes]
    return [
        {
            int(ids[row]): ids[block.sources[start:stop]].tolist()
            for row, (start, stop) in enumerate(zip(block.indptr, block.indptr[1:]))
        }
        for block in sample.blocks
    ]


@given(topologies(), st.lists(st.sampled_from([-1, 1, 2, 5]), min_size=1, max_size=3), st.data())
def test_blocks_hold_real_edges_up_to_the_fanout_without_repeats(topology, fanouts, data):
    seeds = np.array(data.draw(st.lists(st.integers(0, topology.nodes - 1))), int)
    sample = sample_neighbors(topology, seeds, fanouts, key(0))
    assert sample.nodes[: len(seeds)].tolist() == seeds.tolist()
    assert len(set(sample.nodes)) == len(sample.nodes) - len(seeds) + len(set(seeds))
    destinations = len(seeds)
    for block, fanout in zip(sample.blocks[::-1], fanouts):
        assert len(block.indptr) - 1 == destinations
        for row in range(destinations):
            picked = sample.nodes[block.sources[block.indptr[row] : block.indptr[row + 1]]]
            neighbors = neighbors_of(topology, sample.nodes[row])
            assert set(picked) <= set(neighbors)
            assert (
                len(set(picked)) == len(picked) == len(neighbors[: None if fanout < 0 else fanout])
            )
        destinations = max(destinations, block.sources.max(initial=-1) + 1)


@given(
    st.lists(st.integers(0, 150), max_size=200),
    st.sampled_from([0, 1, 7, COMPARE_UP_TO, COMPARE_UP_TO + 1]),
)
def test_both_forms_of_floyds_method_equal_the_plain_one(lengths, fanout):
    def plainly(row):
        length, node_key, chosen = lengths[row], np.uint64(draw(key(), row)), []
        for last in range(max(length - fanout, 0), length):
            offset = below(np.uint64(draw(node_key, last)), last + 1)
            chosen.append(last if offset in chosen else offset)
        return [2**40 * row + offset for offset in chosen]

    rows = np.arange(len(lengths))
    lists = np.array([2**40 * rows, lengths, rows], np.int64)
    entries = choose(lists, offsets(np.minimum(lists[1], fanout)), fanout, key())
    assert entries.tolist() == [entry for row in range(len(lengths)) for entry in plainly(row)]


def test_every_subset_of_neighbours_is_equally_likely():
    star = topology_of([(0, leaf) for leaf in range(1, 8)], 8)
    samples = (sample_neighbors(star, np.array([0]), [3], key(number)) for number in range(7000))
    counts = Counter(frozenset(sample.nodes[1:]) for sample in samples)
    assert len(counts) == comb(7, 3)
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_nodes_in_one_batch_sample_independently():
    topology = topology_of([(hub, leaf) for hub in range(50, 3050) for leaf in range(50)], 3050)
    sample = sample_neighbors(topology, np.arange(50, 3050), [5], key(0))
    assert chisquare(np.bincount(sample.nodes[sample.blocks[0].sources])).pvalue > 0.001


def test_a_seeds_tree_depends_on_neither_its_batch_nor_the_partitioning():
    topology = random_topology(200, 2000)
    moved = reordered(topology, np.random.default_rng(0).permutation(200))
    alone = picks(sample_neighbors(topology, np.array([7]), [3, 2], key(1)), topology)
    among = picks(sample_neighbors(moved, moved.by_stable_id[:40], [3, 2], key(1)), moved)
    assert all(few.items() <= many.items() for few, many in zip(alone, among))


def batch(step, topology=random_topology(3000, 40000)):  # noqa: B008
    return picks(sample_neighbors(topology, np.arange(step, 3000, 30), [5, 5], key(step)), topology)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_batches_are_the_same_on_any_thread_count(threads):
    assert list(prefetch(batch, range(24), threads)) == list(prefetch(batch, range(24), 0))


def test_batches_are_the_same_in_another_process(pytestconfig):
    code = "from tests.sampler.test_neighbors import batch; print(batch(3))"
    said = subprocess.check_output(
        [sys.executable, "-c", code], text=True, cwd=pytestconfig.rootpath
    )
    assert said.strip() == str(batch(3))


@pytest.mark.parametrize("seed", [-1, 10])
def test_unknown_seeds_are_refused(seed):
    with pytest.raises(InputError, match="from 0 to 9"):
        sample_neighbors(random_topology(10, 20), np.array([seed]), [2], key(0))


def test_the_loader_passes_errors_on():
    with pytest.raises(ZeroDivisionError):
        list(prefetch(lambda n: 1 / n, [2, 1, 0, 3], 2))


@given(topologies(), st.integers(1, 4))
def test_labor_takes_the_neighbours_that_drew_least(topology, fanout):
    nodes = np.arange(topology.nodes, dtype=np.int32)
    indptr, picked = sample_labor(topology, nodes, fanout, key(3))
    drawn = draw_each(key(3), topology.stable_ids)
    for node in nodes:
        least = sorted(neighbors_of(topology, node), key=drawn.__getitem__)[:fanout]
        assert sorted(picked[indptr[node] : indptr[node + 1]]) == sorted(least)
