"""A worker's Prometheus metrics and progress, and the thread that sends them to the board."""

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
from graphfill.training.board import Progress, Pulse
from graphfill.training.exporter import Exporter

PULSE_SECONDS = 0.5
STAGES = ("data", "forward", "backward", "optimize", "validate", "checkpoint", "sample")
STEP_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
Beat = Callable[[Pulse], tuple[list[prometheus.Metric], bool]]


class Vitals:
    def __init__(self, rank: int = 0, attempt: str = "") -> None:
        self.rank, self.attempt, self.note, self.stopping = rank, attempt, "starting", False
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.traffic: Callable[[], Counter[str]] = Counter  # this worker's bytes by tier
        self.actor_traffic: Callable[[], Counter[str]] = Counter
        self.notices: deque[str] = deque()
        self.started_at = time.time()
        self.first_step_at: float | None = None
        self._step = self._last_step = 0
        self._moves: int | None = None
        self._stage, self._lock, self._began = "start", threading.Lock(), 0.0

        self._registry = prometheus.CollectorRegistry()
        counter = partial(prometheus.Counter, registry=self._registry)
        gauge = partial(prometheus.Gauge, registry=self._registry)
        histogram = partial(prometheus.Histogram, registry=self._registry, buckets=STEP_BUCKETS)
        self._seeds = counter("graphfill_seeds", "Seeds trained on.")
        self._edges = counter("graphfill_sampled_edges", "Edges aggregated over.")
        counter("graphfill_restarts", "Times that the workers started again.")  # the board counts
        self._steps = histogram("graphfill_step_seconds", "A step, with its wait for data.")
        self.loss = gauge("graphfill_loss", "The loss on this worker's latest seeds.")
        self._last_step_at = gauge(
            "graphfill_last_step_timestamp_seconds", "The latest step, or else when training began."
        )
        self.last_checkpoint = gauge(
            "graphfill_last_checkpoint_timestamp_seconds",
            "The latest checkpoint, or else when training began.",
        )
        self._looping = gauge("graphfill_training", "1 between the first step and the last.")

    @property
    def looping(self) -> bool:
        return self._moves is not None

    @contextmanager
    def training(self, step: int, last_step: int) -> Iterator[None]:
        self._step, self._last_step, self._moves, self.note = step, last_step, 0, ""
        self._last_step_at.set_to_current_time()
        self.last_checkpoint.set_to_current_time()
        self._looping.set(1)
        try:
            yield
        finally:
            self._moves, self.note = None, "scoring"
            self._looping.set(0)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A stage of the loop's own thread."""
        self._stage, self._moves = name, (self._moves or 0) + 1
        if name == "data":
            self._began = time.perf_counter()
        elif self.first_step_at is None:
            self.first_step_at = time.time()
        with self.timing(name):
            yield

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        with self._lock:
            self.seconds[name] += time.perf_counter() - started

    def stepped(self, seeds: int, edges: int) -> None:
        self._step += 1
        self._seeds.inc(seeds)
        self._edges.inc(edges)
        self._steps.observe(time.perf_counter() - self._began)
        self._last_step_at.set_to_current_time()

    @contextmanager
    def pulsing(self, beat: Beat, host: str, port: int | None) -> Iterator[None]:
        """Only what the board has seen is served, so that a restart never makes a counter fall."""
        done, sending, exporter = threading.Event(), threading.Lock(), Exporter()

        def send(error: GraphfillError | None = None) -> None:
            with sending:
                exporter.metrics, stopping = beat(self._pulse(error))
                self.stopping |= stopping

        def keep_sending() -> None:
            while not done.wait(PULSE_SECONDS):
                # If the board or the actor is gone, so is this worker soon.
                with suppress(Exception):
                    send()

        send()
        threading.Thread(target=keep_sending, name="graphfill-pulse", daemon=True).start()
        try:
            with nullcontext() if port is None else exporter.serving(host, port):
                yield
                send()
        except GraphfillError as error:
            self.actor_traffic = Counter
            send(error)
            raise
        finally:
            done.set()

    def _pulse(self, error: GraphfillError | None) -> Pulse:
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
        return Pulse(
            self.rank,
            self.attempt,
            socket.gethostname(),
            metrics,
            progress,
            self._moves,
            self._stage,
            notices,
            error,
        )


class Relay(logging.Handler):
    """Passes a worker's warnings on to the process that started it."""

    def __init__(self, vitals: Vitals) -> None:
        super().__init__(logging.WARNING)
        self.vitals = vitals

    def emit(self, record: logging.LogRecord) -> None:
        self.vitals.notices.append(f"Worker {self.vitals.rank}: {record.getMessage()}")
