"""Whether a cluster's workers train on GPUs."""

from __future__ import annotations

import logging

import ray
import torch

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
    # Ray counts GPUs without using them, and this process may be on a machine that has none.
    problem = ray.get(ray.remote(num_cpus=0, num_gpus=1)(gpu_problem).remote())
    if problem and required:
        raise InputError(f"--device cuda: Ray has GPUs, but {problem} Use --device cpu.")
    if problem:
        log.warning(f"Training on CPUs. Ray has GPUs, but {problem}")
    return not problem


def gpu_problem() -> str:
    """Why torch cannot train on this process's GPU, as a sentence. It is empty if torch can."""
    if not torch.distributed.is_nccl_available():
        return "torch is not built for them."
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        return f"torch cannot use them: {str(error).splitlines()[0].rstrip('.')}."
    return ""
