"""The progress bar, and the stages that import, generate and partition report to it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import rich.progress
from rich.console import Console

LOG_SECONDS = 10

_current: ContextVar[rich.progress.Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress_bar(
    title: str,
    shown: bool,
    columns: Iterable[str | rich.progress.ProgressColumn],
    line: Callable[[rich.progress.Task], str],
) -> Iterator[rich.progress.Progress]:
    """A bar with one task, on a terminal's stderr. A log gets the task's `line` now and then."""
    console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
    bar = rich.progress.Progress(
        title,
        *columns,
        console=console,
        transient=True,
        disable=not (shown and console.is_terminal),
        refresh_per_second=4,
    )
    bar.add_task("starting", total=None)
    done = threading.Event()

    def log_lines() -> None:
        while bar.disable and not done.wait(LOG_SECONDS):
            console.print(f"{title}: {line(bar.tasks[-1])}")

    threading.Thread(target=log_lines, name="graphfill-progress", daemon=True).start()
    try:
        with bar:
            yield bar
    finally:
        done.set()


@contextmanager
def showing_stages(title: str, shown: bool) -> Iterator[None]:
    """Show the stages that this thread goes through in the block."""
    columns = "{task.description}", rich.progress.BarColumn(), _TimeLeft()
    with progress_bar(title, shown, columns, _stage_line) as bar:
        token = _current.set(bar)
        try:
            yield
        finally:
            _current.reset(token)


def begin_stage(name: str, total: float | None = None) -> Callable[[float], None]:
    """Returns a function that takes how much more of the `total` is done."""
    if (bar := _current.get()) is None:
        return lambda amount: None
    bar.add_task(name, total=total or None)
    before, task = bar.tasks
    bar.remove_task(before.id)

    def advance(amount: float) -> None:
        task.completed += amount

    return advance


def tracked[Item](
    name: str,
    items: Iterable[Item],
    total: float | None,
    size: Callable[[Item], float] | None = None,
) -> Iterator[Item]:
    """The items, as a stage. Each counts as its `size`, or as 1."""
    advance = begin_stage(name, total)
    for item in items:
        yield item
        advance(size(item) if size else 1)


def _time_left(task: rich.progress.Task) -> str:
    """At the stage's mean rate. rich's own estimate forgets all but the last 30 seconds."""
    if not (task.total and task.elapsed and 0 < task.completed < task.total):
        return f"{timedelta(seconds=round(task.elapsed or 0))} so far"
    seconds = task.elapsed * (task.total / task.completed - 1)
    return f"{task.percentage:.0f}%, about {timedelta(seconds=round(seconds))} left"


def _stage_line(task: rich.progress.Task) -> str:
    return f"{task.description}, {_time_left(task)}"


class _TimeLeft(rich.progress.ProgressColumn):
    def render(self, task: rich.progress.Task) -> str:
        return _time_left(task)
