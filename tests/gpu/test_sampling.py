"""The device's samplers and feature cache against numba's, on CPU tensors and on a GPU."""

from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
import torch

import graphfill
from graphfill import Graph, GraphfillError
from graphfill.config import TrainConfig
from graphfill.features.device import DeviceFeatureCache
from graphfill.features.statistics import fit_statistics
from graphfill.features.store import LocalFeatureStore
from graphfill.features.view import View
from graphfill.runtime.process_group import ProcessGroup
from graphfill.runtime.random import draw_each, key
from graphfill.sampler.device.graph import DeviceSamplingGraph
from graphfill.sampler.fetch import Fetcher
from graphfill.sampler.graph import SamplingGraph
from graphfill.sampler.samplers import NeighborSampler
from graphfill.sampler.seeds import Seeds
from graphfill.tasks import TASKS
from graphfill.training import machine
from graphfill.training.loop import Loop
from graphfill.training.metrics import WorkerMetrics
from tests.devices import needs_gpu, on_each_device
from tests.gpu.stand_in import DEVICE, StandIn
from tests.tables import shop

RUNS = [
    {},
    {"encoder": "sage"},
    {"preset": "paper", "encoder": "gat"},
    {"task": "classify"},
    {"task": "classify", "model": "sage"},
    {"task": "classify", "model": "sage", "dense": True},
    {"task": "classify", "model": "api-gnn", "dense": True},
    {"task": "classify", "model": "gcn", "sampler": "labor"},
    {"task": "classify", "model": "torch_geometric.nn:GraphSAGE"},
    {"task": "link"},
    {"task": "link", "model": "sat"},
]
ROOMS = {"all of it": 1 << 30, "the hottest rows": 90_000, "no edges": 9000}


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


@on_each_device
@pytest.mark.parametrize("seed", range(12))
def test_the_device_samples_what_numba_does(device, seed):
    view = random_view(seed)
    process_group = ProcessGroup(torch.device(device))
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


def task_for(process_group, dense=False, **settings):
    graph = Graph.generate(500, 2000, 12) if dense else Graph.from_tables(*shop(), label="brand")
    torch.manual_seed(0)
    config = TrainConfig(dropout=0, batch_size=40, max_steps=3, **settings)
    config = TASKS[config.task].resolve(graph.stored, config)
    return TASKS[config.task](
        graph.stored, LocalFeatureStore(graph.stored), config, process_group
    ), config


@on_each_device
@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("settings", RUNS, ids=str)
def test_batches_are_the_same_wherever_they_are_read(device, settings, room):
    groups = (
        ProcessGroup(torch.device(device), device_budget=ROOMS[room]),
        ProcessGroup(torch.device("cpu")),
    )
    found, expected = (
        task_for(process_group, **settings)[0].objective.step(5) for process_group in groups
    )
    assert_same(found, expected, exact=False)


@pytest.mark.parametrize("room", ["all of it", "no edges"])
@pytest.mark.parametrize("settings", RUNS, ids=str)
def test_on_a_stand_in_a_step_never_waits_and_the_loss_is_the_cpus(settings, room):
    def run(process_group, mode):
        task, config = task_for(process_group, **settings)
        loop = Loop(task.objective, config, process_group, WorkerMetrics())
        step, before = task.objective.step(0), mode.waits
        loop._read_at = float("inf")
        loop._train_step(step)
        assert mode.waits == before
        loop.run()
        return loop.log.final_loss, task.evaluate()[0]["test"]

    with StandIn() as mode:
        loss, scores = run(ProcessGroup(DEVICE, loader_threads=0, device_budget=ROOMS[room]), mode)
    expected = run(ProcessGroup(torch.device("cpu")), mode)
    assert loss == pytest.approx(expected[0], rel=1e-3) and scores.keys() == expected[1].keys()


def test_on_a_stand_in_wide_columns_never_wait_either(wide):
    test_on_a_stand_in_a_step_never_waits_and_the_loss_is_the_cpus({}, "all of it")


@on_each_device
def test_prefetching_changes_no_loss(device):
    def loss(threads):
        process_group = ProcessGroup(
            torch.device(device), loader_threads=threads, device_budget=90_000
        )
        task, config = task_for(process_group, task="classify")
        (
            loop := Loop(
                task.objective, replace(config, max_steps=20), process_group, WorkerMetrics()
            )
        ).run()
        return loop.log.final_loss

    assert loss(3) == pytest.approx(loss(0), rel=1e-4)


@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("settings", RUNS, ids=str)
def test_a_gpu_gives_the_cpus_loss(settings, precision):
    graph = (
        Graph.generate(500, 2000, 12)
        if settings.get("dense")
        else Graph.from_tables(*shop(), label="brand")
    )
    given = {name: value for name, value in settings.items() if name != "dense"} | {
        "dropout": 0,
        "max_steps": 10,
    }
    gpu, cpu = (
        graphfill.train(graph, device=d, precision=p, **given)
        for d, p in (("cuda", precision), ("cpu", "float32"))
    )
    assert gpu.metrics["final_loss"] == pytest.approx(
        cpu.metrics["final_loss"], rel=1e-3 if precision == "float32" else 0.05
    )


def test_running_out_of_device_memory_names_the_flag():
    with (
        pytest.raises(GraphfillError, match="--batch-size"),
        machine.worker_context(torch.device("cpu"), 0),
    ):
        raise torch.OutOfMemoryError
