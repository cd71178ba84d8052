"""Computing an iterator's next items on background threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch[Input, Output](
    function: Callable[[Input], Output], inputs: Iterable[Input], threads: int
) -> Generator[Output, None, None]:
    """`map(function, inputs)`, in order, computed ahead on so many threads. With 0, on this one."""
    if not threads:
        yield from map(function, inputs)
        return
    pool = ThreadPoolExecutor(threads, "graphfill-loader")
    pending: deque[Future[Output]] = deque()
    try:
        for item in inputs:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a thread may be what hangs
