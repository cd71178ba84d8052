"""A task: one call of a loader's function, which pauses where it would wait for a read.

Each task has a thread of its own, so that samplers and models are plain functions which know
nothing of the plan. The function must be pure, and must hold no lock while it reads.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphfill.runtime.planned.packs import Request, Source, key_of

_thread = threading.local()


class Cancelled(BaseException):
    """Unwinds a task or a sweep whose result is no longer wanted."""


class Task:
    """It pauses for each read of neighbour lists, and goes on as soon as that is served. Then it
    pauses once for its rows, until its *turn*: when the loader would have begun its batch."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.result: Future[Any] = Future()
        self.lists: Request | None = None  # the read that sampling is paused at
        self.rows: list[Request] = []
        self.is_sampled = False  # whether it has paused for its turn, or ended
        self.read_lists = False
        self.most_ids = 0  # in one of its reads
        self.paused_seconds = self.sampling_seconds = 0.0
        self._function, self._started, self._cancelled = function, False, False
        self._resume, self._paused = threading.Semaphore(0), threading.Semaphore(0)

    def advance(self) -> None:
        """Let it run until it next pauses, or ends."""
        if self.result.done():
            return
        if not self._started:
            self._started = True
            threading.Thread(target=self._run, name="graphfill-task", daemon=True).start()
        self._resume.release()
        self._paused.acquire()

    def unwind(self) -> None:
        """Free what it has sampled, and keep only its requests. At its turn it samples again."""
        self._cancelled = True
        self.advance()
        self.result, self._cancelled, self._started = Future(), False, False
        self._resume, self.paused_seconds = threading.Semaphore(0), 0.0

    def cancel(self) -> None:
        self._cancelled = True
        self._resume.release()

    def pause(self) -> None:
        """On the task's own thread."""
        began = time.perf_counter()
        self._paused.release()
        self._wait()
        self.paused_seconds += time.perf_counter() - began

    def _wait(self) -> None:
        if not self._cancelled:
            self._resume.acquire()
        if self._cancelled:
            raise Cancelled

    def _run(self) -> None:
        _thread.task = self
        try:
            self._wait()
            self.result.set_result(self._function())
        except BaseException as error:
            self.result.set_exception(error)
        self.is_sampled, self.lists = True, None
        self._paused.release()


def read_lists(source: Source, entries: np.ndarray) -> Any:
    """`source.take(entries)`. While a task samples, the read shares a sweep with other tasks'."""
    if not (len(entries) and (task := _sampling_task())):
        return source.take(entries)
    task.lists = request = Request([source], entries)
    task.read_lists = True
    task.most_ids = max(task.most_ids, len(entries))
    task.pause()
    return request.answers(entries)[0]


def read_rows(sources: Sequence[Source], ids: np.ndarray) -> list[Any]:
    """Each source's `take(ids)`. A task gets one sweep for its first read and those it expects."""
    expect(sources, ids)
    wait_for_turn()
    task = getattr(_thread, "task", None)
    request = task and _find(task, sources, ids)
    return request.answers(ids) if request else [source.take(ids) for source in sources]


def expect(sources: Sequence[Source], ids: np.ndarray) -> None:
    """Announce a `read_rows` that will come after this task's first."""
    if len(ids) and (task := _sampling_task()) and not _find(task, sources, ids):
        task.rows.append(Request(sources, ids))
        task.most_ids = max(task.most_ids, len(ids))


def wait_for_turn() -> None:
    """Call it before a batch takes up memory, since hundreds of tasks are sampled ahead."""
    if task := _sampling_task():
        task.is_sampled, task.lists, task.sampling_seconds = True, None, time.thread_time()
        task.pause()


@contextmanager
def unplanned() -> Iterator[None]:
    """Reads in the block are served at once. A task that paused under a lock would keep the others
    from reaching their reads, and so the sweep from starting."""
    task, _thread.task = getattr(_thread, "task", None), None
    try:
        yield
    finally:
        _thread.task = task


def is_planned() -> bool:
    """Whether this thread runs a task."""
    return getattr(_thread, "task", None) is not None


def working_clock() -> float:
    """`time.perf_counter`, but it stands still while this thread's task is paused."""
    task = getattr(_thread, "task", None)
    return time.perf_counter() - (task.paused_seconds if task else 0.0)


def _sampling_task() -> Task | None:
    task = getattr(_thread, "task", None)
    return None if task is None or task.is_sampled else task


def _find(task: Task, sources: Sequence[Source], ids: np.ndarray) -> Request | None:
    key = key_of(sources, ids)
    return next((request for request in task.rows if request.key == key), None)
