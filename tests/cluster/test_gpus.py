"""A Ray that declares two GPUs. They need not exist, so workers compute on the CPU, over gloo."""

import json
import logging
import os
from unittest.mock import patch

import pytest
import ray
import torch

from graphfill.cluster import gpus, trainer
from graphfill.cluster.session import loopback_only
from graphfill.config import Resources, Supervision
from graphfill.errors import InputError
from graphfill.training import job
from graphfill.training.observer import RunObserver
from tests.cluster.reuse import reusing_workers

GPU_PROBLEM = gpus.gpu_problem
STALL_TIMEOUT = 5000  # of every run here, since they share one process group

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
        patch.object(gpus, "gpu_problem", lambda: ""),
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
        Supervision(stall_timeout=STALL_TIMEOUT),
        RunObserver(),
    )
    assert sorted(str(gpu) for (gpu,), _ in found) == ["0", "1"]
    assert [none for _, none in found] == [[], []]
    assert chosen[-1] == "nccl"


def test_the_default_takes_gpus_that_work(chosen):
    assert trainer.plan(Resources(workers=2))[0].use_gpu


@pytest.mark.skipif(torch.cuda.is_available(), reason="the driver works")
def test_gpus_without_a_driver_are_left_by_default_and_refused_if_asked_for(chosen, caplog):
    with patch.object(gpus, "gpu_problem", GPU_PROBLEM):
        assert not trainer.plan(Resources(workers=2))[0].use_gpu
        with pytest.raises(InputError, match="Ray has GPUs, but torch"):
            trainer.plan(Resources(workers=2, device="cuda"))
    assert "Training on CPUs" in caplog.text


def test_workers_wait_for_one_another_longer_than_the_stall_timeout(chosen, sets):
    def timeout(worker):
        backend = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
        return backend.options._timeout.total_seconds()

    settings = Resources(workers=2), Supervision(stall_timeout=STALL_TIMEOUT), RunObserver()
    assert trainer.run_on_cluster(timeout, sets.stored, 0, *settings) > STALL_TIMEOUT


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
            f"--stall-timeout={STALL_TIMEOUT}",
            "--repeats=1",
            "--max-steps=3",
        )
    (run,) = json.loads((tmp_path / "runs.json").read_text())["runs"]
    assert run["gpus"] == [1, 1]
