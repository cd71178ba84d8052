"""Running a job in this process, or on several workers."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graphfill.config import Resources, Supervision, TrainConfig
from graphfill.errors import Stalled
from graphfill.features.placement import planned_if_needed
from graphfill.features.store import LocalFeatureStore
from graphfill.models.registry import model_type
from graphfill.runtime.files.location import Location
from graphfill.store.stored import StoredGraph
from graphfill.training.job import Worker, WorkerFunction
from graphfill.training.machine import choose_device, worker_context
from graphfill.training.metrics import WorkerMetrics
from graphfill.training.monitor import Heartbeat, Monitor
from graphfill.training.observer import POLL_SECONDS, RunObserver

log = logging.getLogger("graphfill")


def is_single_worker(config: TrainConfig, resources: Resources) -> bool:
    """A model that takes no steps has nothing to divide among workers."""
    return resources.most_workers == 1 or not model_type(config).trains


def run_job[WorkerResult](
    job: WorkerFunction[WorkerResult],
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    supervision: Supervision,
    observer: RunObserver,
    shared: Location | None = None,
) -> WorkerResult:
    """What the job gives on the first worker. All of them must see the staging folder `shared`."""
    if is_single_worker(config, resources):
        with (
            observed(supervision, observer) as worker_metrics,
            single_worker(graph, config, resources, worker_metrics) as worker,
        ):
            return job(worker)

    from graphfill.cluster.trainer import run_on_cluster

    workers, manifest = resources.most_workers, graph.manifest
    if workers > manifest.parts and manifest.size("") > graph.budget.memory:
        log.info(
            f"Only {manifest.parts} of the {workers} workers will hold rows. "
            f"`graphfill partition --parts {workers}` spreads them over all."
        )
    return run_on_cluster(job, graph, config.seed, resources, supervision, observer, shared)


@contextmanager
def single_worker(
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    worker_metrics: WorkerMetrics | None = None,
    ahead: bool = True,
) -> Iterator[Worker]:
    """This process as the only worker. See `LocalFeatureStore` for `ahead`."""
    with worker_context(
        choose_device(resources.device), config.seed, resources.cpus
    ) as process_group:
        walks = config.encoder == "walk" or config.task == "link"
        rows = planned_if_needed(LocalFeatureStore(graph, ahead, walks=walks), graph)
        yield Worker.of(graph, rows, process_group, worker_metrics or WorkerMetrics())


@contextmanager
def observed(supervision: Supervision, observer: RunObserver) -> Iterator[WorkerMetrics]:
    """The worker is this thread, so another one watches, and wakes it with a signal if it hangs."""
    monitor = Monitor(supervision.stall_timeout)
    worker_metrics = WorkerMetrics()
    thread = threading.current_thread()
    lock, done = threading.Lock(), threading.Event()

    def on_heartbeat(heartbeat: Heartbeat) -> tuple[list, bool]:
        with lock:
            return monitor.on_heartbeat(heartbeat)

    def look() -> None:
        while not done.wait(POLL_SECONDS):
            with lock:
                status = monitor.status()
            observer.update(status)
            if isinstance(status.error, Stalled):
                if thread is threading.main_thread() and thread.ident:
                    signal.pthread_kill(thread.ident, signal.SIGTERM)
                if not done.wait(10):  # it is stuck where no signal reaches it
                    log.error(status.error)
                return

    def stop() -> None:
        worker_metrics.stopping = True

    watcher = threading.Thread(target=look, name="graphfill-watch", daemon=True)
    with observer.handling_sigterm(stop, lambda: worker_metrics.is_training):
        watcher.start()
        try:
            with worker_metrics.sending_heartbeats(
                on_heartbeat, supervision.metrics_host, supervision.metrics_port
            ):
                yield worker_metrics
        finally:
            done.set()
            watcher.join()
            observer.update(monitor.status(), last=True)
