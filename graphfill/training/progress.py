"""The progress bar of a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress

from graphfill.runtime.progress import progress_bar
from graphfill.training.monitor import Progress


@contextmanager
def showing_steps(title: str, shown: bool) -> Iterator[Callable[[Progress], None]]:
    columns = (
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        "{task.description}",
    )
    with progress_bar(title, shown, columns, _line) as bar:
        yield lambda progress: bar.update(
            bar.task_ids[0],
            completed=progress.step,
            total=progress.last_step or None,
            description=progress.note,
        )


def _line(task: rich.progress.Task) -> str:
    steps = task.total and f"step {task.completed} of at most {task.total}"
    return "; ".join(part for part in (steps, task.description) if part)
