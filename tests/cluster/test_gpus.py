"""A Ray that declares two GPUs. They need not exist, so workers compute on the CPU, over gloo."""

import json
import logging
import os
from unittest.mock import patch

import pytest
import ray
import torch

from graphfill.cluster import trainer
from graphfill.cluster.session import loopback_only
from graphfill.config import Resources, Supervision
from graphfill.training import job
from graphfill.training.observer import RunObserver
from tests.cluster.reuse import reusing_workers

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(torch.cuda.device_count() == 1, reason="the second GPU would be looked for"),
]


@pytest.fixture(scope="module")
def chosen():
    """The back ends that runs have asked for."""
    plan, backends = trainer.plan, []

    def over_gloo(resources):
        scaling, backend = plan(resources)
        backends.append(backend)
        return scaling, "gloo"

    def on_the_cpu(*fields, kind=trainer.WorkerMain):
        def work(monitor):
            with patch("graphfill.cluster.worker.get_device", lambda: torch.device("cpu")):
                return kind(*fields)(monitor)

        return work

    with (
        loopback_only() as starting,
        patch.multiple(trainer, plan=over_gloo, WorkerMain=on_the_cpu),
    ):
        with patch.dict(os.environ, starting):
            ray.init(
                "local",
                num_cpus=2,
                num_gpus=2,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        with patch("graphfill.cluster.session._private", [True]), reusing_workers():
            yield backends
        ray.shutdown()


def test_each_worker_gets_its_own_gpu_and_the_actors_none(chosen, sets):
    def look(worker):
        actor = worker.rows._store._peers.local_actor
        of_actor = ray.get(actor.__ray_call__.remote(lambda _: ray.get_gpu_ids()))
        return worker.process_group.all_gather((ray.get_gpu_ids(), of_actor))

    found = trainer.run_on_cluster(
        look,
        sets.stored,
        0,
        Resources(workers=2, memory="1kB", device="cuda"),
        Supervision(),
        RunObserver(),
    )
    assert sorted(str(gpu) for (gpu,), _ in found) == ["0", "1"]
    assert [none for _, none in found] == [[], []]
    assert chosen[-1] == "nccl"


@pytest.mark.parametrize("has_nccl", [False, True])
def test_the_default_takes_the_gpus_if_torch_can_use_them(chosen, has_nccl):
    with patch("torch.distributed.is_nccl_available", lambda: has_nccl):
        assert trainer.plan(Resources(workers=2))[0].use_gpu == has_nccl


def test_scale_gives_each_worker_one(chosen, sets, cli, tmp_path):
    time_steps = job.time_steps

    def counting(config, worker):
        return time_steps(config, worker) | {
            "gpus": worker.process_group.all_gather(len(ray.get_gpu_ids()))
        }

    with patch.object(job, "time_steps", counting):
        cli(
            "scale",
            sets.url,
            "--out",
            tmp_path,
            "--workers=2",
            "--device=cuda",
            "--repeats=1",
            "--max-steps=3",
        )
    (run,) = json.loads((tmp_path / "runs.json").read_text())["runs"]
    assert run["gpus"] == [1, 1]
