"""The device's samplers and feature cache against numba's: on a GPU, or in Triton's interpreter."""

from dataclasses import fields, is_dataclass

import numpy as np
import pytest
import torch

from graphfill import Graph
from graphfill.features.device import DeviceFeatureCache
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import LocalFeatureStore
from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import draw_each, key
from graphfill.sampler.fetch import Fetcher
from graphfill.sampler.graph import SamplingGraph
from graphfill.sampler.samplers import NeighborSampler
from graphfill.sampler.seeds import Seeds
from tests.devices import TRITON_DEVICE
from tests.gpu.runs import ROOMS, RUNS, task_for
from tests.tables import shop

DeviceSamplingGraph = pytest.importorskip("graphfill.sampler.device.graph").DeviceSamplingGraph


def assert_same(found, expected, exact=True):
    if is_dataclass(found):
        found, expected = (
            [getattr(x, field.name) for field in fields(x)] for x in (found, expected)
        )
    if isinstance(found, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_same(*pair, exact)
    elif isinstance(found, torch.Tensor):
        torch.testing.assert_close(
            found.cpu(), expected.cpu(), **({"atol": 0, "rtol": 0} if exact else {})
        )
    else:
        assert found == expected


def random_view(seed):
    """With hubs, lone nodes, weights for odd seeds, and a third of its cells hidden."""
    rng = np.random.default_rng(seed)
    _, nodes = shop(count := 5 * int(rng.integers(2, 40)), seed)
    ends = (count * rng.random((2, int(rng.integers(5, 6 * count)))) ** 3).astype(int)
    edges = {
        "a": nodes["id"].take(ends[0]),
        "b": nodes["id"].take(ends[1]),
        "w": rng.random(ends.shape[1]),
    }
    graph = Graph.from_tables(edges, nodes, weight="w" if seed % 2 else None).stored
    rows, shown = LocalFeatureStore(graph), np.flatnonzero(np.arange(count) % 3)
    return View(graph, rows, fit_statistics(graph, rows, shown, range(5)), shown)


@pytest.mark.parametrize("seed", range(12))
def test_the_device_samples_what_numba_does(seed):
    view = random_view(seed)
    process_group = ProcessGroup(TRITON_DEVICE)
    rng = np.random.default_rng(seed)
    cache = DeviceFeatureCache(view, process_group, room=[0, 3000, 1 << 30][seed % 3])
    count = view.topology.nodes
    seeds = rng.integers(count, size=[0, 1, 30, 30][seed % 4])
    fanouts = rng.choice([-1, 0, 1, 3, 8, 999], 3).tolist()
    streams, walks, size = (
        [draw_each(key(seed, side), seeds) for side in "ab"],
        *map(int, rng.choice([1, 2, 7, 64], 2)),
    )

    def read(graph, fetcher):
        nodes = graph.tensor(seeds)
        batch = fetcher.fetch(NeighborSampler(fanouts).sample(graph, Seeds(seeds, seed)))
        pairs = [graph.pairs(nodes, only_visible, streams) for only_visible in (False, True)]
        contexts = graph.contexts(nodes, walks, size, key(seed))
        return batch, pairs, graph.stable_ids(batch.sample.nodes), contexts

    on_device = read(DeviceSamplingGraph(view, process_group), Fetcher(view, cache))
    assert_same(on_device, read(SamplingGraph(view), Fetcher(view)))


@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("settings", RUNS, ids=str)
def test_batches_are_the_same_wherever_they_are_read(settings, room):
    def padded_step(process_group):
        objective = task_for(process_group, **settings)[0].objective
        objective.pads_batches = "torch_geometric" not in settings.get("model", "")
        return objective.step(5)

    found = padded_step(ProcessGroup(TRITON_DEVICE, device_budget=ROOMS[room]))
    assert_same(found, padded_step(ProcessGroup(torch.device("cpu"))), exact=False)
