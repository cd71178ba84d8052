"""Running a job on several workers under Ray Train, which restarts and resizes them."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray
import ray.cloudpickle
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer

from graphfill.cluster.backend import FileRendezvous, train_loop_per_worker
from graphfill.cluster.gpus import uses_gpus
from graphfill.cluster.ray_internals import drop_callbacks
from graphfill.cluster.session import on_this_node, ray_session
from graphfill.cluster.worker import WorkerMain
from graphfill.config import Resources, Supervision
from graphfill.errors import GraphfillError
from graphfill.runtime.environment import environment
from graphfill.runtime.files.location import Location
from graphfill.store.stored import StoredGraph
from graphfill.training.job import WorkerFunction
from graphfill.training.monitor import Monitor
from graphfill.training.observer import POLL_SECONDS, RunObserver

log = logging.getLogger("graphfill")
WAITING_SECONDS = 90  # after which the user is told what the run waits for
TRAIN_ENVIRONMENT = {
    # Ray Train polls its workers at this interval, and so notices their end this late.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}
# No node of a private Ray is ever drained, and the watcher is one more process to start.
PRIVATE_ENVIRONMENT = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0", "RAY_TRAIN_METRICS_ENABLED": "0"}
# graphfill has no Ray datasets, and a private Ray's placement groups end with it.
PRIVATE_UNUSED_CALLBACKS = "DatasetsCallback", "PlacementGroupCleanerCallback"


def run_on_cluster[WorkerResult](
    job: WorkerFunction[WorkerResult],
    graph: StoredGraph,
    seed: int,
    resources: Resources,
    supervision: Supervision,
    observer: RunObserver,
    shared: Location | None = None,
) -> WorkerResult:
    """Run the job on every worker, and return rank 0's result. All must see the folder `shared`."""
    with ExitStack() as stack:
        private = stack.enter_context(ray_session(resources.address, resources.all_cpus))
        scaling, backend = plan(resources)
        actor_class = ray.remote(Monitor).options(num_cpus=0, scheduling_strategy=on_this_node())
        monitor: Any = actor_class.remote(supervision.stall_timeout)
        stack.callback(ray.kill, monitor)
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="graphfill-", ignore_cleanup_errors=True)
        )
        defaults = TRAIN_ENVIRONMENT | (PRIVATE_ENVIRONMENT if private else {})
        stack.enter_context(environment(defaults | dict(os.environ)))
        stack.enter_context(_quiet_ray_train())

        # A folder of the same name on another machine is not the same folder.
        shared_folders = [graph.root / graph.manifest.generation]
        if shared is not None:  # a staging folder, whose name is unique
            shared_folders.append(shared)
        cores_each = max(1, torch.get_num_threads() // resources.most_workers)
        cores = resources.cpus or (cores_each if private else None)
        main = WorkerMain(job, graph, seed, resources, supervision, shared_folders, cores)
        timeout = supervision.collective_timeout
        rendezvous = (
            FileRendezvous(backend, timeout_s=timeout, folder=scratch)
            if private
            else TorchConfig(backend, timeout_s=timeout)
        )
        trainer: Any = TorchTrainer(
            train_loop_per_worker,
            train_loop_config={"main": ray.cloudpickle.dumps(main), "monitor": monitor},
            torch_config=rendezvous,
            scaling_config=scaling,
            run_config=ray.train.RunConfig(
                f"graphfill-{uuid.uuid4().hex}",
                scratch,
                failure_config=ray.train.FailureConfig(supervision.max_failures),
            ),
        )
        if private:
            drop_callbacks(trainer, PRIVATE_UNUSED_CALLBACKS)
        return _supervise(lambda: trainer.fit().return_value, monitor, observer, resources)


def plan(resources: Resources) -> tuple[ray.train.ScalingConfig, str]:
    """What each worker asks of Ray, and how the workers exchange gradients."""
    least, most = resources.least_workers, resources.most_workers
    use_gpu = uses_gpus(resources)
    count: Any = most if least == most else (least, most)
    scaling = ray.train.ScalingConfig(
        num_workers=count,
        use_gpu=use_gpu,
        resources_per_worker={"CPU": resources.cpus or 1, "GPU": int(use_gpu)},
    )
    return scaling, "nccl" if use_gpu else "gloo"


def _supervise[WorkerResult](
    fit: Callable[[], WorkerResult], monitor: Any, observer: RunObserver, resources: Resources
) -> WorkerResult:
    """Run `fit` on another thread, and pass on the monitor's status until it ends.

    Ray Train would restart the workers after any error. A `GraphfillError` would only recur, so
    that ends the run at once.
    """
    fitted: Future[WorkerResult] = Future()

    def run() -> None:
        try:
            fitted.set_result(fit())
        except Exception as error:
            fitted.set_exception(error)

    threading.Thread(target=run, name="graphfill-fit", daemon=True).start()
    asked_to_stop = threading.Event()
    warn_at = time.monotonic() + WAITING_SECONDS
    try:
        with observer.handling_sigterm(
            asked_to_stop.set, lambda: bool(observer.status and observer.status.is_training)
        ):
            while True:
                done = wait([fitted], POLL_SECONDS).done
                if asked_to_stop.is_set():
                    monitor.stop.remote()
                status = ray.get(monitor.status.remote())
                observer.update(status, last=bool(done or status.error))
                if status.error:
                    raise status.error
                if done:
                    return fitted.result()
                if not status.metrics and time.monotonic() > warn_at:
                    warn_at = float("inf")
                    free = ray.available_resources().get("CPU", 0)
                    log.warning(
                        f"Waiting for {resources.workers} workers. Ray has {free:g} CPUs free."
                    )
    except ray.train.TrainingFailedError as error:
        raise GraphfillError(
            f"Training failed on the cluster more often than --max-failures allows. {error}"
        ) from None
    finally:
        if not fitted.done():
            _abort(monitor)


def _abort(monitor: Any) -> None:
    with suppress(ray.exceptions.RayError):
        if (controller := ray.get(monitor.get_controller.remote(), timeout=5)) is not None:
            ray.wait([controller.abort.remote()], timeout=10)
            ray.kill(controller)  # and with it any worker that no longer responds


@contextmanager
def _quiet_ray_train() -> Iterator[None]:
    logger = logging.getLogger("ray.train")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
