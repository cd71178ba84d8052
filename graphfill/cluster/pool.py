"""The `Pool` of Ray actors. Nothing here imports torch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import ray

from graphfill.cluster.session import ray_session, unwrapping_errors
from graphfill.config import Machines
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location


class PoolActor:
    def run[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)


class ActorPool:
    """Call i goes to actor i modulo their number, so each keeps reading the same range of nodes."""

    def __init__(self, workers: int, budget: Budget) -> None:
        self.workers, self.budget = workers, budget
        # The functions are pure, so an actor that is lost can simply start again.
        actor_class = ray.remote(num_cpus=1, max_restarts=3, max_task_retries=3)(PoolActor)
        self.actors: list[Any] = [actor_class.remote() for _ in range(workers)]

    def map[Result](
        self, function: Callable[..., Result], calls: Iterable[Sequence[Any]]
    ) -> Iterator[Result]:
        pending: deque[ray.ObjectRef] = deque()
        with unwrapping_errors():
            for actor, arguments in zip(cycle(self.actors), calls):
                pending.append(actor.run.remote(function, *arguments))
                if len(pending) > self.workers + 1:
                    yield ray.get(pending.popleft())
            while pending:
                yield ray.get(pending.popleft())

    def put(self, value: Any) -> Any:
        return ray.put(value)

    def check_readable(self, location: Location) -> None:
        list(self.map(Location.check_shared, [[location]] * self.workers))


@contextmanager
def actor_pool(machines: Machines) -> Iterator[ActorPool]:
    with ray_session(machines.address, machines.most_workers):
        pool = ActorPool(machines.most_workers, Budget.of(machines))
        try:
            yield pool
        finally:
            for actor in pool.actors:
                ray.kill(actor)
