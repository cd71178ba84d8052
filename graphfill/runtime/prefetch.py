"""Working ahead of need."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Order = TypeVar("Order")
Batch = TypeVar("Batch")


def prefetch(
    make: Callable[[Order], Batch], orders: Iterable[Order], threads: int
) -> Generator[Batch, None, None]:
    """`map(make, orders)`, with the next batches made on other threads, if there are any."""
    if not threads:
        yield from map(make, orders)
        return
    pool = ThreadPoolExecutor(threads, "graphfill-loader")
    pending: deque[Future[Batch]] = deque()
    try:
        for order in orders:
            pending.append(pool.submit(make, order))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a thread may be what hangs
