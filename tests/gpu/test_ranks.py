"""DDP without Ray: one rank over NCCL, and two that share a device over gloo."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch.distributed as dist

import graphfill
from graphfill.config import TrainConfig
from graphfill.features.store import LocalFeatureStore
from graphfill.tasks import TASKS
from graphfill.training import job, machine
from graphfill.training.metrics import WorkerMetrics
from tests.devices import needs_gpu

SETTINGS = {"dropout": 0, "max_steps": 10, "walks": 64, "context": 16}


def loss_of(graph, device, backend, rendezvous, rank, size):
    dist.init_process_group(backend, f"file://{rendezvous}", rank=rank, world_size=size)
    config = TASKS["complete"].resolve(graph, TrainConfig(**SETTINGS))
    with machine.worker_context(
        machine.choose_device(device), 0, 2, rank, size, dist.new_group(backend="gloo")
    ) as process_group:
        worker = job.Worker.of(graph, LocalFeatureStore(graph), process_group, WorkerMetrics(rank))
        loss = job.train(config, None, 60, worker).metrics["final_loss"]
    dist.destroy_process_group()
    return loss


@pytest.mark.parametrize(
    ("device", "backend", "size"),
    [
        ("cpu", "gloo", 2),
        pytest.param("cuda", "gloo", 2, marks=needs_gpu),
        pytest.param("cuda", "nccl", 1, marks=needs_gpu),
    ],
)
def test_ranks_match_one_process(sets, tmp_path, monkeypatch, device, backend, size):
    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    with ProcessPoolExecutor(size, multiprocessing.get_context("spawn")) as pool:
        ranks = [
            pool.submit(loss_of, sets.stored, device, backend, tmp_path / "meet", rank, size)
            for rank in range(size)
        ]
    alone = graphfill.train(sets, device=device, **SETTINGS).metrics["final_loss"]
    assert [rank.result() for rank in ranks] == pytest.approx([alone] * size, rel=1e-3)
