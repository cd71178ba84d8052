"""The driver's side of a run: it shows progress and notices, logs metrics, and takes SIGTERM."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from graphfill.errors import GraphfillError
from graphfill.runtime.files.location import Location
from graphfill.runtime.termination import Stopped, on_sigterm
from graphfill.training.exporter import TimeSeries
from graphfill.training.monitor import Progress, Status

log = logging.getLogger("graphfill")
POLL_SECONDS = 0.25
WRITE_SECONDS = 60


@dataclass
class RunObserver:
    report: Callable[[Progress], None] = lambda progress: None
    folder: Location | None = None  # for the metrics over time
    status: Status | None = None
    _series: TimeSeries = field(default_factory=TimeSeries)
    _name: str = field(default_factory=lambda: time.strftime("%Y%m%dT%H%M%SZ.om", time.gmtime()))
    _written_at: float = field(default_factory=time.monotonic)

    def update(self, status: Status, last: bool = False) -> None:
        """Take in the monitor's latest status."""
        self.status = status
        for notice in status.notices:
            log.warning(notice)
        self.report(status.progress)
        self._series.add(status.metrics, last)
        due = last or time.monotonic() - self._written_at > WRITE_SECONDS
        if due and self.folder and self.total("graphfill_seeds_total"):
            self._written_at = time.monotonic()
            try:
                (self.folder / self._name).write_bytes(self._series.text())
            except Stopped:
                raise
            except (GraphfillError, OSError) as error:
                log.warning(f"Cannot keep the metrics: {error}")

    def total(self, name: str, **labels: str) -> float:
        """A metric's sum over the workers."""
        samples = (
            sample
            for metric in (self.status.metrics if self.status else [])
            for sample in metric.samples
        )
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def handling_sigterm(
        self, stop: Callable[[], None], is_training: Callable[[], bool]
    ) -> AbstractContextManager[None]:
        """On SIGTERM, `stop` asks the loop for a checkpoint. With no loop to ask, the run ends."""

        def handle() -> None:
            if self.status and self.status.error:
                raise self.status.error
            if not is_training():
                raise Stopped("Stopped by SIGTERM.")
            stop()

        return on_sigterm(handle)
