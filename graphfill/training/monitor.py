"""The monitor: it collects the workers' heartbeats for the driver, and detects a stall.

The driver is the process that started the run. The monitor outlives any worker. On a cluster it
is an actor, so nothing here imports torch.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import Metric

from graphfill.errors import GraphfillError, Stalled

LAGGING_SECONDS = 2  # a worker whose last heartbeat is so far behind the others has gone silent
SILENT_SECONDS = 5  # a worker sends several heartbeats in this time
LEAST_TIMEOUT = 20  # seconds, outside the training loop: a worker is idle while its actor starts


@dataclass(frozen=True)
class Progress:
    step: int = 0
    last_step: int = 0  # unless early stopping comes first
    note: str = "starting"


@dataclass(frozen=True)
class Heartbeat:
    """What a worker reports to the monitor."""

    rank: int
    attempt: str  # the same on all workers, and new after a restart
    host: str
    metrics: list[Metric]
    progress: Progress
    stages_begun: int | None  # it rises while a worker makes progress; None outside training
    stage: str
    is_busy: (
        bool  # whether it has read blocks since its last heartbeat, or outside training computed
    )
    has_ended: bool
    notices: list[str]
    error: GraphfillError | None


@dataclass(frozen=True)
class Status:
    """The state of the whole run, for the driver."""

    progress: Progress
    metrics: list[Metric]  # of all workers
    notices: list[str]
    error: GraphfillError | None
    is_training: bool  # whether any worker is inside the training loop
    restarts: int


@dataclass
class Monitor:
    stall_timeout: float
    stopping: bool = False
    _controller: Any = None
    _heartbeats: dict[int, tuple[float, Heartbeat]] = field(default_factory=dict)
    _totals: dict[int, list[Metric]] = field(default_factory=dict)
    _totals_at_restart: dict[int, list[Metric]] = field(default_factory=dict)  # at the last restart
    _attempts: list[str] = field(default_factory=list)
    _notices: list[str] = field(default_factory=list)
    _error: GraphfillError | None = None
    _progressed_at: float = 0.0

    def on_heartbeat(self, heartbeat: Heartbeat) -> tuple[list[Metric], bool]:
        """Returns the worker's metrics, with those from before any restart; and whether to stop."""
        if heartbeat.attempt not in self._attempts:
            self._restart(heartbeat.attempt)
        if heartbeat.attempt != self._attempts[-1]:
            return self._totals.get(heartbeat.rank, []), True
        _, before = self._heartbeats.get(heartbeat.rank, (0, None))
        place = heartbeat.stages_begun, heartbeat.stage
        if before is None or heartbeat.is_busy or (before.stages_begun, before.stage) != place:
            self._progressed_at = time.monotonic()
        self._heartbeats[heartbeat.rank] = time.monotonic(), heartbeat
        self._notices += heartbeat.notices
        self._error = self._error or heartbeat.error
        self._totals[heartbeat.rank] = self._with_earlier_counts(heartbeat)
        return self._totals[heartbeat.rank], self.stopping

    def stop(self) -> None:
        self.stopping = True

    def set_controller(self, controller: Any) -> None:
        """Only a worker can find Ray Train's controller, and the driver needs it to abort."""
        self._controller = controller

    def get_controller(self) -> Any:
        return self._controller

    def status(self) -> Status:
        now, notices, self._notices = time.monotonic(), self._notices, []
        recent = [
            heartbeat for at, heartbeat in self._heartbeats.values() if now - at < SILENT_SECONDS
        ]
        is_training = any(heartbeat.stages_begun is not None for heartbeat in recent)
        timeout = self.stall_timeout if is_training else max(self.stall_timeout, LEAST_TIMEOUT)
        is_running = not all(heartbeat.has_ended for heartbeat in recent)
        if is_running and now - self._progressed_at > timeout:
            self._error = self._error or self._stall(timeout)
        progress = self._heartbeats[0][1].progress if 0 in self._heartbeats else Progress()
        metrics = [metric for totals in self._totals.values() for metric in totals]
        return Status(
            progress, metrics, notices, self._error, is_training, max(0, len(self._attempts) - 1)
        )

    def _restart(self, attempt: str) -> None:
        if self._attempts:
            self._notices.append("The workers have started again, after a failure or a resize.")
        self._attempts.append(attempt)
        self._totals_at_restart, self._heartbeats = dict(self._totals), {}

    def _with_earlier_counts(self, heartbeat: Heartbeat) -> list[Metric]:
        earlier = {
            (sample.name, *sorted(sample.labels.items())): sample.value
            for metric in self._totals_at_restart.get(heartbeat.rank, [])
            for sample in metric.samples
        }
        for metric in heartbeat.metrics:
            for index, sample in enumerate(metric.samples):
                before = earlier.get((sample.name, *sorted(sample.labels.items())), 0)
                value = (
                    (sample.value or before) if metric.type == "gauge" else sample.value + before
                )
                if metric.name == "graphfill_restarts":
                    value = len(self._attempts) - 1
                metric.samples[index] = sample._replace(value=value)
        return heartbeat.metrics

    def _stall(self, timeout: float) -> Stalled:
        """Blame the worker that has gone silent, or else the one that is furthest behind."""
        latest = max(at for at, _ in self._heartbeats.values())

        def liveliness(received: tuple[float, Heartbeat]) -> tuple[bool, int]:
            at, heartbeat = received
            return latest - at < LAGGING_SECONDS, heartbeat.stages_begun or 0

        _, heartbeat = min(self._heartbeats.values(), key=liveliness)
        return Stalled(
            f"Worker {heartbeat.rank} on {heartbeat.host} is hung: "
            f"no progress for {timeout:g} s after step {heartbeat.progress.step}, "
            f"last seen in the stage '{heartbeat.stage}'. "
            "If a step really is so slow, raise --stall-timeout."
        )
