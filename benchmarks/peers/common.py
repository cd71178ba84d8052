"""What the peers' programs share. They run in their own environments, without graphfill.

usage: PROGRAM.py JOB GRAPH.npz 'SETTINGS AS JSON'. The last line printed is JSON too.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from types import SimpleNamespace

import numpy as np
import torch

FANOUTS, BATCH, WARM_UP = [15, 10, 5], 1024, 2


def load(file: str) -> SimpleNamespace:
    arrays = {name: torch.from_numpy(array) for name, array in np.load(file).items()}
    if "entries" in arrays:  # the peers' loaders take dense features only
        arrays["x"] = torch.zeros(len(arrays["y"]), int(arrays["widths"].sum()))
        arrays["x"][tuple(arrays["entries"].long())] = 1
    return SimpleNamespace(**arrays)


def timed(steps: Iterator[int], count: int) -> float:
    """Items a second over `count` steps, the first of which warm up. Each yields its items."""
    for _ in islice(steps, WARM_UP):
        pass
    started = now()
    return sum(islice(steps, count - WARM_UP)) / (now() - started)


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def endless(loader: object) -> Iterator:
    while True:
        yield from loader


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main(*jobs: Callable[..., dict]) -> None:
    name, file, settings = sys.argv[1:]
    torch.manual_seed(0)
    print(json.dumps({job.__name__: job for job in jobs}[name](file, **json.loads(settings))))
