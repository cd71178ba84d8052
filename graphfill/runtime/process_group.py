"""A worker's rank and device, and the collectives among the workers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from graphfill.runtime.allocator import return_freed_memory
from graphfill.runtime.budget import Budget
from graphfill.runtime.planned.planner import Planner
from graphfill.runtime.prefetch import prefetch
from graphfill.runtime.records import map_arrays

LOADER_STREAMS = 4

_streams = threading.local()


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1
    loader_threads: int = 1
    cores: int = 1
    group: Any = None  # torch's group for messages between CPUs, if not the default one
    device_budget: int = 0  # bytes for the graph on the device; with 0, sampling is on the CPU
    planner: Planner | None = None  # if the graph does not fit in memory

    @property
    def has_gpu(self) -> bool:
        return self.device.type != "cpu"

    def shard[Items: (np.ndarray, list, range)](self, items: Items, unit: int = 1) -> Items:
        """This worker's slice, which may be empty. Slices begin at multiples of `unit`."""
        units = -(-len(items) // unit)
        start, stop = (units * rank // self.size * unit for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def union(self, nodes: np.ndarray, count: int) -> np.ndarray:
        """Which of `count` nodes any worker names, in order. All workers must call it."""
        named = np.zeros(count, bool)
        named[nodes] = True
        bits = np.bitwise_or.reduce(self.all_gather(np.packbits(named)))
        return np.flatnonzero(np.unpackbits(bits).view(bool)).astype(np.int32)

    def table(self, rows: int, width: int, budget: Budget) -> torch.Tensor:
        """An empty float32 matrix: on the GPU if a quarter of its free memory holds that, and
        otherwise in memory or, past the budget, in a scratch file."""
        size = 4 * rows * width
        if self.has_gpu and size <= free_memory(self.device) / 4:
            return torch.empty(rows, width, device=self.device)
        if size <= budget.largest:
            return torch.empty(rows, width)
        return torch.from_numpy(budget.zeros((rows, width), np.float32))

    def prefetch[Item](
        self, load: Callable[[Any], Item], inputs: Iterable[Any], threads: int | None = None
    ) -> Generator[Item, None, None]:
        """`load` on each input, in order, ahead on loader threads, with its reads planned."""
        threads = self.loader_threads if threads is None else threads
        return (self.planner.map if self.planner else prefetch)(load, inputs, threads)

    def map[Item](self, evaluate: Callable[[Any], Item], chunks: Iterable[Any]) -> Iterator[Item]:
        """`evaluate` on each chunk, in order and without gradients.

        Each core takes whole chunks, sampling included. That keeps all of them busy, and makes a
        chunk's result the same on any number of cores.
        """
        cores = torch.get_num_threads()

        def on_one_core(chunk: Any) -> Item:
            use_one_core()
            with torch.no_grad(), on_device(self.device):
                return evaluate(chunk)

        threads = max(self.cores, self.loader_threads)
        return_freed_memory()
        try:
            yield from self.prefetch(on_one_core, chunks, threads * (threads > 1))
        finally:
            torch.set_num_threads(cores)

    def all_gather[Item](self, item: Item) -> list[Item]:
        """Every worker's item, by rank. All workers must call it."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        dist.all_gather_object(items, item, self.group)
        return items

    def broadcast[Item](self, action: Callable[..., Item], *arguments: Any) -> Item:
        """Run the action on rank 0, and return its result everywhere. All must call it."""
        found: list[Any] = [None if self.rank else action(*arguments)]
        if self.size > 1:
            dist.broadcast_object_list(found, 0, self.group)
        return found[0]

    def any_async(self, *flags: bool) -> Callable[[], list[bool]]:
        """Start an all-reduce of whether any worker set each flag. The result waits for it."""
        if self.size == 1:
            return lambda: list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        work: Any = dist.all_reduce(counts, group=self.group, async_op=True)
        return lambda: work.wait() and counts.bool().tolist()

    @contextmanager
    def side_stream(self) -> Iterator[None]:
        """On a GPU, run the block on this thread's CUDA stream, and wait for that at the end."""
        if self.device.type != "cuda":
            yield
            return
        if getattr(_streams, "device", None) != self.device:
            _streams.device, _streams.stream = self.device, next(_loader_streams(self.device))
        with on_device(self.device), torch.cuda.stream(_streams.stream):
            yield
            self.wait()

    def wait(self) -> None:
        """Block until this thread's work on the device is done."""
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def to_device(self, record: Any) -> Any:
        """A copy of a record with its arrays as tensors on this worker's device."""
        if self.device.type != "cuda":
            return map_arrays(lambda array: torch.as_tensor(array).to(self.device), record)
        step_stream = torch.cuda.default_stream(self.device)

        def move(array: np.ndarray | torch.Tensor) -> torch.Tensor:
            tensor = torch.as_tensor(array)
            if tensor.is_cpu:  # from pinned memory, the copy runs beside the device's other work
                tensor = tensor.contiguous().pin_memory().to(self.device, non_blocking=True)
            # It may be made on a loader's stream, whose memory must outlast the step's use of it.
            tensor.record_stream(step_stream)
            return tensor

        with on_device(self.device):
            return map_arrays(move, record)


@cache
def _loader_streams(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """There are few, since each keeps memory of its own. The loader waits for its small kernels,
    so they go ahead of the step's."""
    return cycle([torch.cuda.Stream(device, priority=-1) for _ in range(LOADER_STREAMS)])


def on_device(device: torch.device) -> torch.cuda.device:
    """Make a GPU this thread's current one. A new thread's is GPU 0, which another worker owns."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def free_memory(device: torch.device) -> int:
    """A GPU's free bytes, with those that torch has reserved and is not using."""
    if device.type != "cuda":
        return 0
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def use_one_core() -> None:
    """Limit torch's operations on this thread to one core."""
    if torch.get_num_threads() > 1:
        torch.set_num_threads(1)
