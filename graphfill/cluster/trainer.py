"""Running a job on several workers under Ray Train."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from graphfill.cluster.actors import ClusterRows
from graphfill.cluster.session import TRAIN_ENVIRONMENT, ray_session
from graphfill.config import Resources
from graphfill.errors import GraphfillError, InputError
from graphfill.store.budget import Budget
from graphfill.store.location import Location
from graphfill.store.stored import StoredGraph
from graphfill.training.job import Job, Outcome, Report, Worker
from graphfill.training.loop import Progress
from graphfill.training.machine import working

REPORT_SECONDS = 0.25


def run_on_cluster(
    job: Job[Outcome],
    graph: StoredGraph,
    seed: int,
    resources: Resources,
    report: Report,
    shared: Location | None,
) -> Outcome:
    workers = resources.workers
    with ExitStack() as stack:
        private = stack.enter_context(ray_session(resources.address, workers))
        use_gpu = _use_gpu(resources)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="graphfill-"))
        stack.enter_context(patch.dict(os.environ, TRAIN_ENVIRONMENT | dict(os.environ)))
        stack.enter_context(_quiet())
        queue = stack.enter_context(_relay(report))

        # A folder of the same name on another machine is not the same folder.
        needed = [graph.root / graph.manifest.generation]
        if shared is not None and shared.is_local and not private:
            needed.append(stack.enter_context((shared / "shared").draft()))
            needed[-1].write_bytes(b"")
        backend = "nccl" if use_gpu else "gloo"
        threads = max(1, torch.get_num_threads() // workers) if private else None
        trainer: Any = TorchTrainer(
            lambda: _work(job, graph, seed, resources, needed, queue, threads),  # type: ignore[arg-type]
            torch_config=(
                _FileRendezvous(backend, path=str(Path(scratch, "rendezvous")))
                if private
                else TorchConfig(backend)
            ),
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(f"graphfill-{uuid.uuid4().hex}", scratch),
        )
        try:
            return trainer.fit().return_value
        except ray.train.TrainingFailedError as error:
            raise _cause(error) from None


def _work(
    job: Job[Outcome],
    graph: StoredGraph,
    seed: int,
    resources: Resources,
    needed: list[Location],
    queue: Queue,
    threads: int | None,
) -> Outcome | None:
    context, sent = ray.train.get_context(), 0.0
    rank, size = context.get_world_rank(), context.get_world_size()

    def report(progress: Progress) -> None:
        nonlocal sent
        if rank == 0 and time.monotonic() - sent > REPORT_SECONDS:
            sent = time.monotonic()
            # As a tuple, which the queue's actor can read without importing torch.
            queue.actor.put_nowait.remote(astuple(progress))  # type: ignore[attr-defined]

    for location in needed:
        location.check_shared()
    if threads:
        torch.set_num_threads(threads)
    graph = graph.within(Budget.of(resources, sharers=context.get_local_world_size()))
    with working(get_device(), seed, rank, size) as team:
        rows = ClusterRows(graph, rank, size, team.gather)
        outcome = job(Worker.of(graph, rows, team, report))
        team.gather(None)  # each worker's actor lives until no other needs it
        return None if rank else outcome


def _use_gpu(resources: Resources) -> bool:
    """Refuses now what Ray would wait for without end."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if resources.device == "cuda" and not gpus >= resources.workers:
        raise InputError(
            f"--device cuda takes a GPU for each of {resources.workers} workers, and Ray has "
            f"{gpus}. Lower --workers, or use --device cpu."
        )
    return resources.device != "cpu" and gpus >= resources.workers


def _cause(error: Exception) -> GraphfillError:
    """A worker's own error, ahead of those that its loss caused in the others."""
    failures = getattr(error, "worker_failures", {}).values()
    for failure in failures:
        if isinstance(cause := getattr(failure, "cause", failure), GraphfillError):
            return cause
    return GraphfillError(f"Training failed on the cluster. {error}")


@contextmanager
def _relay(report: Report) -> Iterator[Queue]:
    """A queue whose items reach `report` in this process."""
    queue, done = Queue(actor_options={"num_cpus": 0}), threading.Event()

    def pass_on() -> None:
        while not done.is_set():
            try:
                report(Progress(*queue.get(timeout=REPORT_SECONDS)))
            except Empty:
                continue

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    try:
        yield queue
    finally:
        done.set()
        thread.join()
        queue.shutdown(force=True)


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("ray.train")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@dataclass
class _FileRendezvous(TorchConfig):
    """Workers meet through a file. torch's TCP store listens on every interface and asks DNS."""

    path: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, backend, url = (
            len(worker_group),
            backend_config.backend,
            f"file://{backend_config.path}",
        )

        def join(rank: int) -> None:
            dist.init_process_group(backend, url, rank=rank, world_size=size)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
