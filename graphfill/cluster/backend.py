"""What Ray Train's controller sees of graphfill. It imports nothing heavy, and so starts sooner."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import ray.cloudpickle
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


def train_loop_per_worker(config: dict[str, Any]) -> Any:
    """The driver sends a pickled `WorkerMain`, which the controller thus never has to import."""
    return ray.cloudpickle.loads(config["main"])(config["monitor"])


@dataclass
class FileRendezvous(TorchConfig):
    """Workers meet through a file. torch's TCP store listens on every interface and asks DNS."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, backend = len(worker_group), backend_config.backend
        url = f"file://{backend_config.folder}/{uuid.uuid4().hex}"  # a new one after each restart
        timeout = timedelta(seconds=backend_config.timeout_s)

        def join(rank: int) -> None:
            dist.init_process_group(backend, url, timeout, rank=rank, world_size=size)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
