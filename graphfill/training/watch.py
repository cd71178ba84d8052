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
from graphfill.training.board import Progress, Status
from graphfill.training.exporter import TimeSeries

log = logging.getLogger("graphfill")
LOOK_SECONDS = 0.25
WRITE_SECONDS = 60


@dataclass
class Watch:
    report: Callable[[Progress], None] = lambda progress: None
    folder: Location | None = None  # for the metrics over time
    news: Status | None = None
    _series: TimeSeries = field(default_factory=TimeSeries)
    _name: str = field(default_factory=lambda: time.strftime("%Y%m%dT%H%M%SZ.om", time.gmtime()))
    _written_at: float = field(default_factory=time.monotonic)

    def hear(self, news: Status, last: bool = False) -> None:
        """Take in the monitor's latest status."""
        self.news = news
        for notice in news.notices:
            log.warning(notice)
        self.report(news.progress)
        self._series.add(news.metrics, last)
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
            for metric in (self.news.metrics if self.news else [])
            for sample in metric.samples
        )
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def terminable(
        self, stop: Callable[[], None], looping: Callable[[], bool]
    ) -> AbstractContextManager[None]:
        """On SIGTERM, `stop` asks the loop for a checkpoint. With no loop to ask, the run ends."""

        def handle() -> None:
            if self.news and self.news.error:
                raise self.news.error
            if not looping():
                raise Stopped("Stopped by SIGTERM.")
            stop()

        return on_sigterm(handle)
