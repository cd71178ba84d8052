"""Setting up a worker's device, threads and memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from graphfill.errors import GraphfillError, InputError
from graphfill.ops.tiles import on_cores
from graphfill.runtime import buffers
from graphfill.runtime.allocator import keep_freed_memory
from graphfill.runtime.process_group import ProcessGroup, free_memory, on_device

CPU_THREADS = 8  # a step's tensors are too small to keep more of them busy
GPU_LOADER_THREADS = 3  # more would only contend for the interpreter
GPU_FRACTION = 0.4  # of free memory, for the graph. Loading it briefly takes twice that.


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = torch.device(("cuda" if gpus else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(
            f"--device {name}: torch finds {gpus} GPUs here. "
            "Use --device cpu, which also overrides GRAPHFILL_DEVICE."
        )
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


@contextmanager
def worker_context(
    device: torch.device,
    seed: int,
    cores: int | None = None,
    rank: int = 0,
    size: int = 1,
    group: Any = None,
) -> Iterator[ProcessGroup]:
    """Seed torch and divide the cores between it and the loader. Both are restored afterwards."""
    keep_freed_memory()
    before = torch.get_num_threads()
    cores = cores or before
    if device.type == "cuda":
        loader_threads = max(1, min(cores - 1, GPU_LOADER_THREADS))
        torch_threads = 1
    else:
        loader_threads = max(1, cores // 3) if cores > 1 else 0
        torch_threads = max(1, min(cores - loader_threads, CPU_THREADS))
    usable = min(cores, 2 * CPU_THREADS)
    torch.set_num_threads(torch_threads)
    try:
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            on_device(device),
            on_cores(usable),
        ):
            # DDP starts all workers from rank 0's weights; the rank varies the dropout.
            torch.manual_seed(seed + rank)
            room = int(GPU_FRACTION * free_memory(device))
            yield ProcessGroup(device, rank, size, loader_threads, usable, group, room)
    except torch.OutOfMemoryError:
        raise GraphfillError(
            f"{device} ran out of memory. Lower --batch-size, or else --fanout or --context."
        ) from None
    finally:
        torch.set_num_threads(before)
        buffers.release()
