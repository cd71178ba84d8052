"""What each worker does for a run, in this process or on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from graphfill.config import TrainConfig
from graphfill.features.store import FeatureStore
from graphfill.runtime.process_group import ProcessGroup
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.trained import TrainedModel
from graphfill.training.checkpoints import Checkpoints
from graphfill.training.loop import Loop
from graphfill.training.metrics import WorkerMetrics
from graphfill.training.state import TrainingLog

STREAMING_THREADS = 3  # loader threads, so that some work while others wait for a read


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    trained_model: TrainedModel


@dataclass(frozen=True)
class Worker:
    """One worker's graph, feature store, process group and metrics."""

    graph: StoredGraph
    rows: FeatureStore
    process_group: ProcessGroup
    worker_metrics: WorkerMetrics

    @classmethod
    def of(
        cls,
        graph: StoredGraph,
        rows: FeatureStore,
        process_group: ProcessGroup,
        worker_metrics: WorkerMetrics,
    ) -> Worker:
        worker_metrics.traffic, worker_metrics.actor_traffic = (
            graph.caches.traffic.bytes.copy,
            rows.actor_traffic,
        )
        threads = max(process_group.loader_threads, STREAMING_THREADS * rows.streams)
        process_group = replace(process_group, loader_threads=threads, planner=rows.planner)
        return cls(graph, rows, process_group, worker_metrics)


type WorkerFunction[WorkerResult] = Callable[[Worker], WorkerResult]


def train(
    config: TrainConfig, checkpoints: Checkpoints | None, every: float, worker: Worker
) -> Result:
    """Train and score. Every worker returns the same result."""
    process_group, log, resumed = worker.process_group, TrainingLog(), 0
    task = TASKS[config.task](worker.graph, worker.rows, config, process_group)
    rates: dict[str, Any] = {}
    if task.objective:
        loop = Loop(
            task.objective, config, process_group, worker.worker_metrics, checkpoints, every
        )
        loop.run()
        log = loop.log
        resumed = loop.first_step
        rates = loop.throughput.rates()
        del loop  # with the optimiser's state
    scores, trained_model = task.evaluate()
    metrics = scores | {
        "steps": log.steps,
        "best_step": log.best_step,
        "resumed_from_step": resumed,
        "worker_started_at": worker.worker_metrics.started_at,
        "first_step_at": worker.worker_metrics.first_step_at,
        "final_loss": log.final_loss,
        "throughput": {name: rates.get(name, 0.0) for name in ("seeds_per_s", "edges_per_s")},
        "remote_bytes_per_step": rates.get("remote_bytes_per_step", 0.0),
        "remote_rows": sum(process_group.all_gather(worker.rows.remote_rows)),
        "workers": process_group.size,
        "device": process_group.device.type,
    }
    return Result(metrics, log.history, trained_model)


def time_steps(config: TrainConfig, worker: Worker) -> dict[str, Any]:
    """The throughput of training, without validation or scoring."""
    task = TASKS[config.task](worker.graph, worker.rows, config, worker.process_group)
    assert task.objective
    loop = Loop(task.objective, config, worker.process_group, worker.worker_metrics)
    loop.run(validating=False)
    return loop.throughput.rates() | {"device": worker.process_group.device.type}
