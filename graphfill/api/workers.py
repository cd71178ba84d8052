"""Running a job in this process, or on several workers."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graphfill.config import Resources, Supervision, TrainConfig
from graphfill.errors import Stalled
from graphfill.features.store import LocalFeatureStore
from graphfill.models.registry import model_type
from graphfill.runtime.files.location import Location
from graphfill.store.stored import StoredGraph
from graphfill.training.board import Board, Pulse
from graphfill.training.job import Job, Outcome, Worker
from graphfill.training.machine import choose_device, working
from graphfill.training.vitals import Vitals
from graphfill.training.watch import LOOK_SECONDS, Watch

log = logging.getLogger("graphfill")


def is_alone(config: TrainConfig, resources: Resources) -> bool:
    """A model that takes no steps has nothing to divide among workers."""
    return resources.most_workers == 1 or not model_type(config).trains


def run_job(
    job: Job[Outcome],
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    supervision: Supervision,
    watch: Watch,
    shared: Location | None = None,
) -> Outcome:
    """What the job gives on the first worker. All of them must see the staging folder `shared`."""
    if is_alone(config, resources):
        with (
            _watched(supervision, watch) as vitals,
            alone(graph, config, resources, vitals) as worker,
        ):
            return job(worker)

    from graphfill.cluster.trainer import run_on_cluster

    workers, manifest = resources.most_workers, graph.manifest
    if workers > manifest.parts and manifest.size("") > graph.budget.memory:
        log.info(
            f"Only {manifest.parts} of the {workers} workers will hold rows. "
            f"`graphfill partition --parts {workers}` spreads them over all."
        )
    return run_on_cluster(job, graph, config.seed, resources, supervision, watch, shared)


@contextmanager
def alone(
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    vitals: Vitals | None = None,
    ahead: bool = True,
) -> Iterator[Worker]:
    """This process as the only worker. See `LocalFeatureStore` for `ahead`."""
    with working(choose_device(resources.device), config.seed, resources.cpus) as process_group:
        yield Worker.of(graph, LocalFeatureStore(graph, ahead), process_group, vitals or Vitals())


@contextmanager
def _watched(supervision: Supervision, watch: Watch) -> Iterator[Vitals]:
    """The worker is this thread, so another one watches, and wakes it with a signal if it hangs."""
    board = Board(supervision.stall_timeout)
    vitals = Vitals()
    thread = threading.current_thread()
    lock, done = threading.Lock(), threading.Event()

    def beat(pulse: Pulse) -> tuple[list, bool]:
        with lock:
            return board.beat(pulse)

    def look() -> None:
        while not done.wait(LOOK_SECONDS):
            with lock:
                news = board.news()
            watch.hear(news)
            if isinstance(news.error, Stalled):
                if thread is threading.main_thread() and thread.ident:
                    signal.pthread_kill(thread.ident, signal.SIGTERM)
                if not done.wait(10):  # it is stuck where no signal reaches it
                    log.error(news.error)
                return

    def stop() -> None:
        vitals.stopping = True

    watcher = threading.Thread(target=look, name="graphfill-watch", daemon=True)
    with watch.terminable(stop, lambda: vitals.looping):
        watcher.start()
        try:
            with vitals.pulsing(beat, supervision.metrics_host, supervision.metrics_port):
                yield vitals
        finally:
            done.set()
            watcher.join()
            watch.hear(board.news(), last=True)
