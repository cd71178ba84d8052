"""What each worker does for a run, in this process or on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from graphfill.config import TrainConfig
from graphfill.store.cache import TIERS
from graphfill.store.rows import Rows
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.learned import Learned
from graphfill.tasks.team import Team
from graphfill.training.loop import Progress, Trace, fit

Report = Callable[[Progress], None]
WAITING_THREADS = 3  # that make batches while reads wait for the network


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    learned: Learned


@dataclass(frozen=True)
class Worker:
    """What a job has to work with."""

    graph: StoredGraph
    rows: Rows
    team: Team
    report: Report

    @classmethod
    def of(cls, graph: StoredGraph, rows: Rows, team: Team, report: Report) -> Worker:
        threads = max(team.loader_threads, WAITING_THREADS * rows.waits)
        return cls(graph, rows, replace(team, loader_threads=threads), report)


Outcome = TypeVar("Outcome")
Job = Callable[[Worker], Outcome]


def train(config: TrainConfig, worker: Worker) -> Result:
    """Train and score. Every worker returns the same result."""
    team, traffic = worker.team, worker.graph.caches.traffic
    task = TASKS[config.task](worker.graph, worker.rows, config, team)
    trace = fit(task.objective, config, team, traffic, worker.report) if task.objective else Trace()
    worker.report(Progress(trace.steps, trace.steps, "scoring"))
    scores, learned = task.conclude()
    read = team.gather(traffic.bytes + worker.rows.actor_traffic())
    metrics = scores | {
        "steps": trace.steps,
        "best_step": trace.best_step,
        "resumed_from_step": 0,
        "first_step_at": trace.first_step_at,
        "final_loss": trace.final_loss,
        "throughput": {"seeds_per_s": trace.seeds_per_s, "edges_per_s": trace.edges_per_s},
        "remote_bytes_per_step": trace.remote_bytes_per_step,
        "bytes": {tier: sum(own[tier] for own in read) for tier in TIERS},
        "remote_rows": sum(team.gather(worker.rows.remote_rows)),
        "workers": team.size,
        "device": team.device.type,
    }
    return Result(metrics, trace.history, learned)
