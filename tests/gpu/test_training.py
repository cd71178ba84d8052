"""Whole runs on a GPU. They skip without one."""

import pytest
import torch

import graphfill
from graphfill import GraphfillError
from graphfill.runtime.process_group import ProcessGroup
from graphfill.training import machine
from graphfill.training.loop import Loop
from graphfill.training.metrics import WorkerMetrics
from graphfill.training.replay import Replayed
from tests.devices import TRITON_DEVICE, needs_gpu
from tests.gpu.runs import RUNS, graph_and_settings, task_for


@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("run", RUNS, ids=str)
def test_a_gpu_gives_the_cpus_loss(run, precision):
    graph, settings = graph_and_settings(**run, dropout=0, max_steps=10)
    gpu = graphfill.train(graph, device="cuda", precision=precision, **settings)
    cpu = graphfill.train(graph, device="cpu", **settings)
    assert gpu.metrics["final_loss"] == pytest.approx(
        cpu.metrics["final_loss"], rel=1e-3 if precision == "float32" else 0.05
    )


@needs_gpu
@pytest.mark.parametrize("run", RUNS, ids=str)
def test_a_gpu_predicts_the_same_each_time_and_what_a_cpu_does(run):
    graph, settings = graph_and_settings(**run, max_steps=10)
    trained = graphfill.train(graph, device="cuda", **settings)
    first, *others, cpu = (trained.predict(device=d) for d in ("cuda", "cuda", "cuda", "cpu"))
    assert all(first.equals(other) for other in others)
    scores = [table["score"].drop_null().sort().to_numpy() for table in (first, cpu)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@needs_gpu
def test_a_gpu_gives_the_cpus_loss_with_wide_columns(wide):
    test_a_gpu_gives_the_cpus_loss(RUNS[0], "float32")
    test_a_gpu_predicts_the_same_each_time_and_what_a_cpu_does(RUNS[0])


@needs_gpu
@pytest.mark.parametrize("run", [run for run in RUNS if "torch_geo" not in str(run)], ids=str)
def test_replaying_changes_no_loss_even_with_dropout(run, monkeypatch):
    def train():
        process_group = ProcessGroup(TRITON_DEVICE, loader_threads=3, device_budget=1 << 30)
        task, config = task_for(process_group, **run, dropout=0.3, max_steps=30)
        (loop := Loop(task.objective, config, process_group, WorkerMetrics())).run()
        assert isinstance(loop.forward, Replayed)
        return loop.log.final_loss, len(loop.forward._recordings)

    loss, recordings = train()
    monkeypatch.setattr("graphfill.training.replay.MOST_RECORDINGS", 0)
    assert recordings and train() == (pytest.approx(loss, rel=1e-3), 0)


def test_prefetching_changes_no_loss():
    def loss(threads):
        room = 90_000 * torch.cuda.is_available()  # Triton's interpreter takes one thread only
        process_group = ProcessGroup(TRITON_DEVICE, loader_threads=threads, device_budget=room)
        task, config = task_for(process_group, task="classify", max_steps=20)
        (loop := Loop(task.objective, config, process_group, WorkerMetrics())).run()
        return loop.log.final_loss

    assert loss(3) == pytest.approx(loss(0), rel=1e-4)


def test_running_out_of_device_memory_names_the_flag():
    with (
        pytest.raises(GraphfillError, match="--batch-size"),
        machine.worker_context(torch.device("cpu"), 0),
    ):
        raise torch.OutOfMemoryError
