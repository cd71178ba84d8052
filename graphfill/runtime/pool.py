"""A parallel map for importing and partitioning: its protocol, and the form that uses threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location
from graphfill.runtime.prefetch import prefetch

MAX_THREADS = 8  # each holds a few chunks, which must fit in the budget together


class Pool(Protocol):
    """Runs pure functions. Their results pass through the caller, which alone writes."""

    @property
    def workers(self) -> int: ...

    @property
    def budget(self) -> Budget: ...

    def map[Result](
        self, function: Callable[..., Result], calls: Iterable[Sequence[Any]]
    ) -> Iterator[Result]:
        """`function(*arguments)` for each call, in order, with a few under way at a time."""

    def put(self, value: Any) -> Any:
        """An argument that stands for `value`, and is sent to each machine only once."""

    def check_readable(self, location: Location) -> None:
        """Refuse a file that the workers cannot read."""


@dataclass(frozen=True)
class Threads:
    """The pool of a single worker: the threads of this process."""

    budget: Budget = field(default_factory=Budget.of)
    workers: int = 1

    def map[Result](
        self, function: Callable[..., Result], calls: Iterable[Sequence[Any]]
    ) -> Iterator[Result]:
        return prefetch(lambda arguments: function(*arguments), calls, min(cores(), MAX_THREADS))

    def put(self, value: Any) -> Any:
        return value

    def check_readable(self, location: Location) -> None:
        pass


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
