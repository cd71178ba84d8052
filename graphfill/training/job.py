"""What each worker does for a run, in this process or on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphfill.config import TrainConfig
from graphfill.store.rows import Rows
from graphfill.store.stored import StoredGraph
from graphfill.tasks import TASKS
from graphfill.tasks.learned import Learned
from graphfill.tasks.team import Team
from graphfill.training.loop import Progress, Trace, fit

Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    learned: Learned


def work(graph: StoredGraph, rows: Rows, config: TrainConfig, team: Team, report: Report) -> Result:
    """Train and score. Every worker returns the same result."""
    task = TASKS[config.task](graph, rows, config, team)
    trace = fit(task.objective, config, team, report) if task.objective else Trace()
    report(Progress(trace.steps, trace.steps, "scoring"))
    scores, learned = task.conclude()
    metrics = scores | {
        "steps": trace.steps,
        "best_step": trace.best_step,
        "resumed_from_step": 0,
        "final_loss": trace.final_loss,
        "throughput": {"seeds_per_s": trace.seeds_per_s, "edges_per_s": trace.edges_per_s},
        "workers": team.size,
        "device": team.device.type,
    }
    return Result(metrics, trace.history, learned)
