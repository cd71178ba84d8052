"""A worker's Prometheus metrics and progress, and the thread that sends them to the monitor."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily

from graphfill.errors import GraphfillError
from graphfill.runtime.planned.task import working_clock
from graphfill.training.exporter import Exporter
from graphfill.training.monitor import Heartbeat, Progress

HEARTBEAT_SECONDS = 0.5
BUSY_FRACTION = 0.1  # of a core. Heartbeats and Ray's threads alone take far less.
STAGES = ("data", "forward", "backward", "optimize", "validate", "checkpoint", "sample")
STEP_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
SendHeartbeat = Callable[[Heartbeat], tuple[list[prometheus.Metric], bool]]


class WorkerMetrics:
    """What one worker measures. `stopping` is set when the driver asks it to stop."""

    def __init__(self, rank: int = 0, attempt: str = "") -> None:
        self.rank, self.attempt, self.note, self.stopping = rank, attempt, "starting", False
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.traffic: Callable[[], Counter[str]] = Counter  # this worker's bytes by tier
        self.actor_traffic: Callable[[], Counter[str]] = Counter
        self.notices: deque[str] = deque()
        self.started_at = time.time()
        self.first_step_at: float | None = None
        self._step = self._last_step = 0
        self._stages_begun: int | None = None
        self._stage, self._lock, self._step_began_at = "start", threading.Lock(), 0.0
        self._has_ended, self._last_usage = False, (time.monotonic(), time.process_time(), 0)

        self._registry = prometheus.CollectorRegistry()
        counter = partial(prometheus.Counter, registry=self._registry)
        gauge = partial(prometheus.Gauge, registry=self._registry)
        histogram = partial(prometheus.Histogram, registry=self._registry, buckets=STEP_BUCKETS)
        self._seeds = counter("graphfill_seeds", "Seeds trained on.")
        self._edges = counter("graphfill_sampled_edges", "Edges aggregated over.")
        counter("graphfill_restarts", "Times that the workers started again.")  # set by the monitor
        self._steps = histogram("graphfill_step_seconds", "A step, with its wait for data.")
        self.loss = gauge("graphfill_loss", "The loss on this worker's latest seeds.")
        self._last_step_at = gauge(
            "graphfill_last_step_timestamp_seconds", "The latest step, or else when training began."
        )
        self.last_checkpoint = gauge(
            "graphfill_last_checkpoint_timestamp_seconds",
            "The latest checkpoint, or else when training began.",
        )
        self._is_training = gauge("graphfill_training", "1 between the first step and the last.")

    @property
    def is_training(self) -> bool:
        return self._stages_begun is not None

    @contextmanager
    def training(self, step: int, last_step: int) -> Iterator[None]:
        self._step, self._last_step, self._stages_begun, self.note = step, last_step, 0, ""
        self._last_step_at.set_to_current_time()
        self.last_checkpoint.set_to_current_time()
        self._is_training.set(1)
        try:
            yield
        finally:
            self._stages_begun, self._stage, self.note = None, "score", "scoring"
            self._is_training.set(0)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage of the training loop. Beginning one counts as progress against a stall."""
        self._stage, self._stages_begun = name, (self._stages_begun or 0) + 1
        if name == "data":
            self._step_began_at = time.perf_counter()
        elif self.first_step_at is None:
            self.first_step_at = time.time()
        with self.timing(name):
            yield

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Time a stage on any thread."""
        started = working_clock()
        yield
        with self._lock:
            self.seconds[name] += working_clock() - started

    def count_step(self, seeds: int, edges: int) -> None:
        self._step += 1
        self._seeds.inc(seeds)
        self._edges.inc(edges)
        self._steps.observe(time.perf_counter() - self._step_began_at)
        self._last_step_at.set_to_current_time()

    @contextmanager
    def sending_heartbeats(
        self, on_heartbeat: SendHeartbeat, host: str, port: int | None
    ) -> Iterator[None]:
        """Send heartbeats while the block runs, and serve the metrics if there is a port.

        Only what the monitor has seen is served, so that a restart never makes a counter fall.
        """
        done, sending, exporter = threading.Event(), threading.Lock(), Exporter()

        def send(error: GraphfillError | None = None) -> None:
            with sending:
                exporter.metrics, stopping = on_heartbeat(self._heartbeat(error))
                self.stopping |= stopping

        def keep_sending() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                # If the monitor or the actor is gone, so is this worker soon.
                with suppress(Exception):
                    send()

        send()
        threading.Thread(target=keep_sending, name="graphfill-heartbeat", daemon=True).start()
        try:
            with nullcontext() if port is None else exporter.serving(host, port):
                yield
                self._has_ended = True
                send()
        except GraphfillError as error:
            self.actor_traffic = Counter
            send(error)
            raise
        finally:
            done.set()

    def _is_busy(self) -> bool:
        """In the training loop, only reading counts, since a hung collective may spin."""
        then, cpu_then, read_then = self._last_usage
        now, cpu, read = self._last_usage = (
            time.monotonic(),
            time.process_time(),
            self.traffic().total(),
        )
        computed = cpu - cpu_then > BUSY_FRACTION * max(now - then, HEARTBEAT_SECONDS)
        return read > read_then or (computed and not self.is_training)

    def _heartbeat(self, error: GraphfillError | None) -> Heartbeat:
        stages = CounterMetricFamily(
            "graphfill_stage_seconds", "Time in each stage.", labels=["stage"]
        )
        for stage, seconds in self.seconds.items():
            stages.add_metric([stage], seconds)
        read = CounterMetricFamily(
            "graphfill_feature_bytes", "Bytes read from each tier.", labels=["tier", "role"]
        )
        for role, traffic in (("worker", self.traffic()), ("actor", self.actor_traffic())):
            for tier, size in traffic.items():
                read.add_metric([tier, role], size)
        metrics = [*self._registry.collect(), stages, read]
        for metric in metrics:
            metric.samples = [
                sample._replace(labels=sample.labels | {"rank": str(self.rank)})
                for sample in metric.samples
                if not sample.name.endswith("_created")
            ]
        notices = [self.notices.popleft() for _ in range(len(self.notices))]
        progress = Progress(self._step, self._last_step, self.note)
        return Heartbeat(
            self.rank,
            self.attempt,
            socket.gethostname(),
            metrics,
            progress,
            self._stages_begun,
            self._stage,
            self._is_busy(),
            self._has_ended,
            notices,
            error,
        )


class WarningForwarder(logging.Handler):
    """Passes a worker's warnings on to the driver."""

    def __init__(self, worker_metrics: WorkerMetrics) -> None:
        super().__init__(logging.WARNING)
        self.worker_metrics = worker_metrics

    def emit(self, record: logging.LogRecord) -> None:
        self.worker_metrics.notices.append(
            f"Worker {self.worker_metrics.rank}: {record.getMessage()}"
        )
