"""Metrics for Prometheus: served to its scrapes, and kept as a file that it can import."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import Metric, start_http_server
from prometheus_client.openmetrics.exposition import generate_latest

from graphfill.errors import InputError

LINGER_SECONDS = 35  # Prometheus commonly scrapes every 15 or 30
BIND_SECONDS = 3  # for a worker that is being replaced to let go of the port
MAX_POINTS = 720


class Exporter:
    """An HTTP server for the latest `metrics`."""

    def __init__(self) -> None:
        self.metrics: list[Metric] = []
        self._scraped = threading.Event()

    def collect(self) -> list[Metric]:
        self._scraped.set()
        return self.metrics

    @contextmanager
    def serving(self, host: str, port: int) -> Iterator[None]:
        """If anything has scraped it, it waits at the end for the final counts to be seen."""
        server = self._bind(host, port)
        try:
            yield
            if self._scraped.is_set():
                self._scraped.clear()
                self._scraped.wait(LINGER_SECONDS)
                time.sleep(0.1)  # for the reply to go out
        finally:
            server.shutdown()
            server.server_close()

    def _bind(self, host: str, port: int) -> Any:
        deadline = time.monotonic() + BIND_SECONDS
        while True:
            try:
                return start_http_server(port, host, self)[0]
            except (OSError, OverflowError) as error:
                if time.monotonic() > deadline:
                    raise InputError(
                        f"Cannot serve metrics on {host}:{port}: {error}. Change --metrics-port."
                    ) from None
                time.sleep(0.2)


class TimeSeries:
    """All workers' metrics over time. As a run grows long, the points are thinned."""

    def __init__(self) -> None:
        self._points: list[tuple[float, list[Metric]]] = []
        self._interval = 1.0

    def add(self, metrics: list[Metric], last: bool = False) -> None:
        now = round(time.time(), 3)
        gap = 0.001 if last else self._interval
        if metrics and (not self._points or now - self._points[-1][0] >= gap):
            if len(self._points) == MAX_POINTS:
                self._points, self._interval = self._points[::2], 2 * self._interval
            self._points.append((now, metrics))

    def collect(self) -> list[Metric]:
        """OpenMetrics wants each family together, and within it each set of labels."""
        families: dict[str, Metric] = {}
        for moment, metrics in self._points:
            for metric in metrics:
                family = families.setdefault(
                    metric.name, Metric(metric.name, metric.documentation, metric.type)
                )
                family.samples += [sample._replace(timestamp=moment) for sample in metric.samples]
        for family in families.values():
            family.samples.sort(
                key=lambda s: [pair for pair in sorted(s.labels.items()) if pair[0] != "le"]
            )
        return list(families.values())

    def text(self) -> bytes:
        return generate_latest(self)
