"""Where the workers and the process that started them meet. It outlives any worker.

On a cluster it is an actor, so nothing here imports torch.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import Metric

from graphfill.errors import GraphfillError, Stalled

SILENT_SECONDS = 5  # a worker sends several pulses in this time


@dataclass(frozen=True)
class Progress:
    step: int = 0
    last_step: int = 0  # unless early stopping comes first
    note: str = "starting"


@dataclass(frozen=True)
class Pulse:
    """What a worker tells of itself."""

    rank: int
    attempt: str  # the same on all workers, and new after a restart
    host: str
    metrics: list[Metric]
    progress: Progress
    moves: int | None  # stages begun, or None outside the loop
    stage: str
    notices: list[str]
    error: GraphfillError | None


@dataclass(frozen=True)
class News:
    progress: Progress
    metrics: list[Metric]  # of all workers
    notices: list[str]
    error: GraphfillError | None
    looping: bool
    restarts: int


@dataclass
class Board:
    stall_timeout: float
    stopping: bool = False
    held: Any = None  # something that a worker leaves for the starting process
    _pulses: dict[int, tuple[float, Pulse]] = field(default_factory=dict)
    _totals: dict[int, list[Metric]] = field(default_factory=dict)
    _earlier: dict[int, list[Metric]] = field(default_factory=dict)  # at the last restart
    _attempts: list[str] = field(default_factory=list)
    _notices: list[str] = field(default_factory=list)
    _error: GraphfillError | None = None
    _moved_at: float = 0.0

    def beat(self, pulse: Pulse) -> tuple[list[Metric], bool]:
        """The worker's metrics, counted on from before any restart; and whether to stop."""
        if pulse.attempt not in self._attempts:
            self._restart(pulse.attempt)
        if pulse.attempt != self._attempts[-1]:
            return self._totals.get(pulse.rank, []), True
        _, before = self._pulses.get(pulse.rank, (0, None))
        if before is None or (before.moves, before.stage) != (pulse.moves, pulse.stage):
            self._moved_at = time.monotonic()
        self._pulses[pulse.rank] = time.monotonic(), pulse
        self._notices += pulse.notices
        self._error = self._error or pulse.error
        self._totals[pulse.rank] = self._counted_on(pulse)
        return self._totals[pulse.rank], self.stopping

    def stop(self) -> None:
        self.stopping = True

    def hold(self, item: Any = None) -> Any:
        self.held = self.held if item is None else item
        return self.held

    def news(self) -> News:
        now, notices, self._notices = time.monotonic(), self._notices, []
        heard = [pulse for at, pulse in self._pulses.values() if now - at < SILENT_SECONDS]
        looping = any(pulse.moves is not None for pulse in heard)
        if looping and now - self._moved_at > self.stall_timeout:
            self._error = self._error or self._stall()
        progress = self._pulses[0][1].progress if 0 in self._pulses else Progress()
        metrics = [metric for own in self._totals.values() for metric in own]
        return News(
            progress, metrics, notices, self._error, looping, max(0, len(self._attempts) - 1)
        )

    def _restart(self, attempt: str) -> None:
        if self._attempts:
            self._notices.append("The workers have started again, after a failure or a resize.")
        self._attempts.append(attempt)
        self._earlier, self._pulses = dict(self._totals), {}

    def _counted_on(self, pulse: Pulse) -> list[Metric]:
        earlier = {
            (sample.name, *sorted(sample.labels.items())): sample.value
            for metric in self._earlier.get(pulse.rank, [])
            for sample in metric.samples
        }
        for metric in pulse.metrics:
            for place, sample in enumerate(metric.samples):
                before = earlier.get((sample.name, *sorted(sample.labels.items())), 0)
                value = (
                    (sample.value or before) if metric.type == "gauge" else sample.value + before
                )
                if metric.name == "graphfill_restarts":
                    value = len(self._attempts) - 1
                metric.samples[place] = sample._replace(value=value)
        return pulse.metrics

    def _stall(self) -> Stalled:
        """The others wait for the worker that is silent, or else furthest behind."""
        latest = max(at for at, _ in self._pulses.values())
        _, pulse = min(
            self._pulses.values(), key=lambda pair: (latest - pair[0] < 2, pair[1].moves or 0)
        )
        return Stalled(
            f"Worker {pulse.rank} on {pulse.host} is hung: "
            f"no progress for {self.stall_timeout:g} s after step {pulse.progress.step}, "
            f"last seen in the stage '{pulse.stage}'. "
            "If a step really is so slow, raise --stall-timeout."
        )
