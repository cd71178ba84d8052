"""Scaling experiments: the same training on more and more workers."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from graphfill.api.graph import Graph
from graphfill.api.run import stored_graph
from graphfill.checks import divide
from graphfill.config import Resources, Supervision, TrainConfig
from graphfill.errors import InputError
from graphfill.models.registry import model_type
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.files.publish import publishing_in
from graphfill.tasks import TASKS
from graphfill.training import job, scaling
from graphfill.training.experiment import Experiment
from graphfill.training.observer import RunObserver

log = logging.getLogger("graphfill")
STEPS = 50


def scale(
    graph: Graph | Url,
    workers: Sequence[int],
    *,
    out: Url,
    mode: str = "strong",
    repeats: int = 3,
    overwrite: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """What `scale.json` holds. Strong scaling keeps the batch, and weak each worker's shard.

    Every count of workers runs under Ray, one too, and each worker has the same resources.
    """
    from graphfill.cluster.session import ray_session
    from graphfill.cluster.trainer import run_on_cluster

    config, resources, supervision = divide(settings, TrainConfig, Resources, Supervision)
    resources = replace(resources, cpus=resources.cpus or 1)
    layouts = [replace(resources, workers=count) for count in sorted(set(workers))]
    if (
        mode not in ("strong", "weak")
        or repeats < 1
        or not layouts
        or not model_type(config).trains
    ):
        raise InputError(
            "scale takes --mode strong or weak, at least one repeat, and a model that trains."
        )
    stored = stored_graph(graph).within(Budget.of(resources))
    config = TASKS[config.task].resolve(stored, config).with_defaults({"max_steps": STEPS})

    inputs = {
        "graph": stored.manifest.digest,
        "mode": mode,
        "config": asdict(config),
        "cpus": resources.cpus,
        "device": resources.device,
    }
    # The counts take turns, so that a slow spell of the machines falls on all of them.
    wanted = [(layout, repeat) for repeat in range(repeats) for layout in layouts]
    with publishing_in(Location.of(out)) as publication:
        experiment = Experiment(publication, inputs, overwrite)
        done = {(run["workers"], run["repeat"]) for run in experiment.runs}
        if todo := [
            (layout, repeat) for layout, repeat in wanted if (layout.workers, repeat) not in done
        ]:
            with ray_session(resources.address, layouts[-1].most_workers * (resources.cpus or 1)):
                for layout, repeat in todo:
                    batch = (config.batch_size or 0) * (
                        layout.most_workers if mode == "weak" else 1
                    )
                    work = partial(job.time_steps, replace(config, batch_size=batch))
                    found = run_on_cluster(
                        work, stored, config.seed, layout, supervision, RunObserver()
                    )
                    experiment.add(
                        {
                            "workers": layout.workers,
                            "repeat": repeat,
                            "batch_size": batch,
                            **found,
                        }
                    )
                    log.info(f"{layout.workers} workers: {found['seeds_per_s']:,.0f} seeds/s")

        chosen = {(layout.workers, repeat) for layout, repeat in wanted}
        runs = [run for run in experiment.runs if (run["workers"], run["repeat"]) in chosen]
        measured = scaling.summarize(runs)
        experiment.conclude(measured)
    return measured
