"""Whether a cluster's workers train on GPUs."""

from __future__ import annotations

import logging

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphfill.config import Resources
from graphfill.errors import InputError

log = logging.getLogger("graphfill")


def uses_gpus(resources: Resources) -> bool:
    gpus, workers = int(ray.cluster_resources().get("GPU", 0)), resources.least_workers
    required = resources.device.startswith("cuda")
    if required and gpus < workers:  # or Ray would wait without end
        raise InputError(
            f"--device cuda takes a GPU for each of {workers} workers, and Ray has {gpus}. "
            "Lower --workers, or use --device cpu."
        )
    if resources.device == "cpu" or gpus < workers:
        return False
    problem = _ask_a_gpu_node()
    if problem and required:
        raise InputError(f"--device cuda: Ray has GPUs, but {problem} Use --device cpu.")
    if problem:
        log.warning(f"Training on CPUs. Ray has GPUs, but {problem}")
    return not problem


def _ask_a_gpu_node() -> str:
    """Ray counts GPUs without using them. The task reserves none, so it never waits for one."""
    node = next(node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU"))
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    # Its process is not used again, since CUDA keeps the devices that it first saw.
    task = ray.remote(num_cpus=0, max_calls=1)(gpu_problem)
    return ray.get(task.options(scheduling_strategy=there).remote())


def gpu_problem() -> str:
    """Why torch cannot train on this machine's GPUs, as a sentence. It is empty if torch can."""
    if not torch.distributed.is_nccl_available():
        return "torch is not built for them."
    return "" if torch.cuda.is_available() else "torch finds no working driver for them."
