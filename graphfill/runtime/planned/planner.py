"""The planner: a parallel map whose calls share their reads.

Three stages run at once, each on its own *window* of consecutive tasks: one is sampled, one is
swept for, and one is used. The sweep fills the room that the window in use frees.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from graphfill.runtime.allocator import keep_little_freed_memory, return_freed_memory
from graphfill.runtime.budget import Budget
from graphfill.runtime.planned.packs import Request, Room
from graphfill.runtime.planned.pages import PageFile
from graphfill.runtime.planned.sweep import sweep
from graphfill.runtime.planned.task import Cancelled, Task
from graphfill.runtime.prefetch import prefetch

MIN_TASKS = 3  # in a window, whatever the room: any loader holds that many batches
MAX_TASKS = 512  # each has a thread
WINDOWS = 3  # at a time
GROUP_TASKS = 8
FULLNESS = 0.85  # of the room, for one window. The rest lets a sweep run ahead of the training.
SAMPLE_BYTES = 40  # about what a paused task holds for each id in its largest read
ID_BYTES = 4  # that an unwound task holds for each
SWEEP_RATE = 1e9  # bytes a second, about
ANSWER_BYTES = 16 << 20
LEAST_THREADS = 2  # so that one works while another waits for its pack


class Planner:
    """One for each worker. Its maps' functions read through `runtime.planned.task`."""

    def __init__(self, budget: Budget, memory: int, disk: int, samples: int, enough: int) -> None:
        """Packs may take `memory` and `disk` bytes, and paused tasks `samples`. A map takes no
        more of the disk than is `enough`."""
        self._file, self._samples, self._enough = PageFile(budget, disk), samples, enough
        self._memory, self._disk = memory, disk
        self._running = 0  # maps
        self._kept: dict[Hashable, Request] = {}
        keep_little_freed_memory()

    @property
    def room(self) -> tuple[int, int]:
        """The bytes for packs, in memory and on the disk."""
        return self._memory, self._disk

    def give_up(self, memory: int) -> None:
        self._memory -= memory

    def map[Input, Output](
        self, function: Callable[[Input], Output], inputs: Iterable[Input], threads: int
    ) -> Generator[Output, None, None]:
        """As `prefetch`. It leaves some room for a map that runs meanwhile. That is validation,
        which reads the same rows each time, so its packs are kept as far as they fit."""
        room = Room(self._file, self._memory * 3 // 4, min(self._disk, self._enough))
        self._memory, self._disk = self._memory - room.memory, self._disk - room.disk
        memory, disk = room.memory, room.disk
        tasks = (Task(partial(function, item)) for item in inputs)
        keeps = room.size // 2 if self._running else 0
        plan = _Plan(tasks, max(threads, LEAST_THREADS), room, self._samples, self._kept, keeps)
        self._running += 1
        try:
            yield from plan.results()
        finally:
            plan.cancel()
            self._running -= 1
            self._memory += max(
                0, memory - sum(request.memory_bytes for request in plan.newly_kept)
            )
            self._disk += disk - sum(request.disk_bytes for request in plan.newly_kept)


class _Plan:
    """One map's tasks, on their way through the three stages."""

    def __init__(
        self,
        tasks: Iterator[Task],
        threads: int,
        room: Room,
        samples: int,
        kept: dict[Hashable, Request],
        keeps: int,
    ) -> None:
        """It finds packs among those `kept`, and may add `keeps` bytes to them."""
        self._kept, self._keeps = kept, keeps
        self.newly_kept: list[Request] = []
        self._tasks, self._threads, self._room, self._samples = tasks, threads, room, samples
        self._unfinished: set[Task] = set()
        self._held: dict[Task, int] = {}  # the bytes of paused tasks that could be unwound
        self._swept_tasks = 0  # that have their packs, and have not ended
        self._cancelled = self._sweeps_lists = False

    def results(self) -> Iterator[Any]:
        for window in _one_ahead(map(self._sweep_rows, _one_ahead(self._windows()))):
            for result in prefetch(self._finish, _drained(window), self._threads):
                return_freed_memory()
                yield result

    def cancel(self) -> None:
        with self._room.changed:
            self._cancelled = True
            self._room.changed.notify_all()
            for task in self._unfinished:
                task.cancel()

    def _windows(self) -> Iterator[deque[Task]]:
        """Each is as long as the room allows. The tasks so far tell how many more to sample."""
        sampled: deque[Task] = deque()
        load = mean = 0.0
        while True:
            missing = (1 - load) / mean if mean else 0
            # Unless they share sweeps of the lists, a few at a time, so as not to overshoot.
            most = MAX_TASKS if self._sweeps_lists else GROUP_TASKS
            count = max(1, MIN_TASKS - len(sampled), min(round(missing), most))
            group = self._sample(count)
            sampled += group
            ended = len(group) < count
            if group:
                loads = [self._load(task) for task in group]
                load, mean = load + sum(loads), sum(loads) / len(loads)
            while sampled and (ended or (load + mean > 1 and len(sampled) >= MIN_TASKS)):
                window, taken = deque[Task](), 0.0
                while sampled and (len(window) < MIN_TASKS or taken + self._load(sampled[0]) <= 1):
                    taken += self._load(sampled[0])
                    window.append(sampled.popleft())
                load -= taken
                yield window
            if ended:
                return

    def _load(self, task: Task) -> float:
        """The fraction of a window that a task takes."""
        if not task.most_ids:  # it may have ended without a pause, and hold a whole batch
            return 1 / MIN_TASKS
        sample_bytes = task.most_ids * (ID_BYTES if self._may_unwind(task) else SAMPLE_BYTES)
        return max(
            sum(request.size for request in task.rows) / max(FULLNESS * self._room.size, 1),
            WINDOWS * sample_bytes / max(self._samples, 1),
            1 / MAX_TASKS,
        )

    def _sample(self, count: int) -> list[Task]:
        """So many more tasks, run until they wait for their turn. Each round of their reads of
        neighbour lists, such as a hop or a step of the walks, takes one sweep."""
        running = group = list(islice(self._tasks, count))
        with self._room.changed:
            self._check()
            self._unfinished.update(group)
        while running:
            for _ in prefetch(Task.advance, running, self._threads):
                self._check()
            running = [task for task in running if task.lists]
            self._sweeps_lists |= bool(running)
            for request, source, rows in sweep([t.lists for t in running if t.lists], ANSWER_BYTES):
                self._check()
                request.append(source, rows, None)
        for task in group:
            self._hold_or_unwind(task)
        return group

    def _may_unwind(self, task: Task) -> bool:
        """Whether sampling it twice costs less than its share of a sweep, in a window so short that
        all its samples could be held."""
        swept = sum(s.length * s.row_bytes for request in task.rows for s in request.sources)
        share = WINDOWS * SAMPLE_BYTES * task.most_ids / max(self._samples, 1)
        return not task.read_lists and 0 < task.sampling_seconds < share * swept / SWEEP_RATE

    def _hold_or_unwind(self, task: Task) -> None:
        if not self._may_unwind(task):
            return
        with self._room.changed:
            size = SAMPLE_BYTES * task.most_ids
            if sum(self._held.values()) + size <= self._samples // 2:
                self._held[task] = size
                return
        task.unwind()

    def _sweep_rows(self, window: deque[Task]) -> deque[Task]:
        for task in window:
            task.rows = [self._kept.get(request.key, request) for request in task.rows]
        room = self._room
        requests = [request for task in window for request in task.rows if len(request.sorted_ids)]
        for request, source, rows in sweep(requests, min(ANSWER_BYTES, room.size // 8)):
            with room.changed:
                # Once no earlier task is left to free room, the window must go over it.
                while self._swept_tasks and not (room.has(rows.nbytes) or self._cancelled):
                    room.changed.wait()
            self._check()
            request.append(source, rows, room)
        for request in requests:
            request.finish()
        with room.changed:
            self._swept_tasks += len(window)
        return window

    def _finish(self, task: Task) -> Any:
        task.advance()
        for request in task.rows:
            if not self._keep(request):
                request.release(self._room)
        with self._room.changed:
            self._swept_tasks -= 1
            self._unfinished.remove(task)
            self._held.pop(task, None)
            self._room.changed.notify_all()
        return task.result.result()

    def _keep(self, request: Request) -> bool:
        """Whether its pack is to stay."""
        with self._room.changed:
            if request.key not in self._kept and request.size <= self._keeps:
                self._kept[request.key] = request
                self._keeps -= request.size
                self.newly_kept.append(request)
            return self._kept.get(request.key) is request

    def _check(self) -> None:
        if self._cancelled:
            raise Cancelled


def _one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """While one item is in use, another thread makes the next."""
    pool = ThreadPoolExecutor(1, "graphfill-planner")
    try:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:
        pool.shutdown(wait=False)


def _drained(window: deque[Task]) -> Iterator[Task]:
    """A task keeps its result, so the window must let go of it."""
    while window:
        yield window.popleft()
