"""What Ray Train runs on each worker."""

from __future__ import annotations

import logging
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train.torch import get_device

from graphfill.cluster.actors import ActorPeers
from graphfill.cluster.ray_internals import train_controller
from graphfill.config import Resources, Supervision
from graphfill.features.peers import Sharding
from graphfill.features.placement import distributed_feature_store
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location
from graphfill.store.stored import StoredGraph
from graphfill.training.job import Worker, WorkerFunction
from graphfill.training.machine import worker_context
from graphfill.training.metrics import WarningForwarder, WorkerMetrics


@dataclass(frozen=True)
class WorkerMain[WorkerResult]:
    """Sets a worker up, and runs the job on it."""

    job: WorkerFunction[WorkerResult]
    graph: StoredGraph
    seed: int
    resources: Resources
    supervision: Supervision
    shared_folders: list[Location]  # that every worker must see
    cores: int | None

    def __call__(self, monitor: Any) -> WorkerResult | None:
        context, supervision = ray.train.get_context(), self.supervision
        rank = context.get_world_rank()
        size = context.get_world_size()
        port = supervision.metrics_port
        monitor.set_controller.remote(train_controller())
        # Beside NCCL, small messages go over gloo, and so never wait for the device.
        timeout = timedelta(seconds=supervision.collective_timeout)
        group = None if dist.get_backend() == "gloo" else dist.new_group(None, timeout, "gloo")
        with worker_context(
            get_device(), self.seed, self.cores, rank, size, group
        ) as process_group:
            worker_metrics = WorkerMetrics(
                rank, attempt=process_group.broadcast(lambda: uuid.uuid4().hex)
            )
            logging.getLogger("graphfill").addHandler(WarningForwarder(worker_metrics))
            address = supervision.metrics_host, port and port + context.get_local_rank()
            with worker_metrics.sending_heartbeats(
                lambda heartbeat: ray.get(monitor.on_heartbeat.remote(heartbeat)), *address
            ):
                for location in self.shared_folders:
                    location.check_shared()
                graph = self.graph.within(Budget.of(self.resources, context.get_local_world_size()))
                sharding = Sharding(graph, rank, size, process_group.all_gather)
                rows = distributed_feature_store(sharding, ActorPeers)
                result = self.job(Worker.of(graph, rows, process_group, worker_metrics))
                # A barrier: each worker's actor must live until no other worker needs it.
                process_group.all_gather(None)
        return None if rank else result
