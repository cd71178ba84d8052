"""Running a job in this process, or on several workers."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from graphfill.config import BASELINES, Resources, TrainConfig
from graphfill.store.location import Location
from graphfill.store.rows import LocalRows
from graphfill.store.stored import StoredGraph
from graphfill.training.job import Job, Outcome, Report, Worker
from graphfill.training.machine import choose_device, working

log = logging.getLogger("graphfill")


def is_alone(config: TrainConfig, resources: Resources) -> bool:
    return resources.workers == 1 or config.model in BASELINES  # which has no steps to share out


def run_job(
    job: Job[Outcome],
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    report: Report = lambda progress: None,
    shared: Location | None = None,
) -> Outcome:
    """What the job gives on the first worker. All of them must see the folder `shared`."""
    if is_alone(config, resources):
        with alone(graph, config, resources, report) as worker:
            return job(worker)

    from graphfill.cluster.trainer import run_on_cluster

    if resources.workers > graph.manifest.parts and graph.manifest.size("") > graph.budget.memory:
        log.info(
            f"Only {graph.manifest.parts} of the {resources.workers} workers will hold rows. "
            f"`graphfill partition --parts {resources.workers}` spreads them over all."
        )
    return run_on_cluster(job, graph, config.seed, resources, report, shared)


@contextmanager
def alone(
    graph: StoredGraph,
    config: TrainConfig,
    resources: Resources,
    report: Report = lambda progress: None,
    ahead: bool = True,
) -> Iterator[Worker]:
    """This process as the only worker. See `Shard` for `ahead`."""
    with working(choose_device(resources.device), config.seed) as team:
        yield Worker.of(graph, LocalRows(graph, ahead), team, report)
