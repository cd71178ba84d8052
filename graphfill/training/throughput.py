"""The rates in `metrics.json`: work over the wall clock, less the time spent validating."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from graphfill.runtime.process_group import ProcessGroup
from graphfill.training.metrics import WorkerMetrics


class Throughput:
    def __init__(self, process_group: ProcessGroup, worker_metrics: WorkerMetrics) -> None:
        self.process_group, self.worker_metrics = process_group, worker_metrics
        self.start()

    def start(self) -> None:
        """Reset the totals, and start the clock."""
        self._totals: Counter[str] = Counter()
        self._since = self._readings()

    def count(self, seeds: int, edges: int) -> None:
        self._totals.update(steps=1, seeds=seeds, edges=edges)

    def stop(self) -> None:
        self._totals.update(
            {name: now - self._since[name] for name, now in self._readings().items()}
        )

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        yield
        self._since = self._readings()

    def rates(self) -> dict[str, Any]:
        """The rates over all workers, which must all call it."""
        by_rank = self.process_group.all_gather(self._totals)
        seconds = max(totals["seconds"] for totals in by_rank)
        steps = max(self._totals["steps"], 1)
        total = {
            name: sum(totals[name] for totals in by_rank)
            for name in (*self._since, "seeds", "edges")
        }
        return {
            "seeds_per_s": total["seeds"] / seconds,
            "edges_per_s": total["edges"] / seconds,
            "remote_bytes_per_step": total["remote"] / steps,
            "stage_seconds_per_step": {
                stage: total[stage] / (steps * len(by_rank))
                for stage in self.worker_metrics.seconds
                if stage != "validate"
            },
        }

    def _readings(self) -> dict[str, Any]:
        if self.process_group.device.type == "cuda":
            torch.cuda.synchronize(self.process_group.device)
        remote = self.worker_metrics.traffic()["remote"]
        return {"seconds": time.perf_counter(), "remote": remote, **self.worker_metrics.seconds}
