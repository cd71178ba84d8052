"""The progress bar."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from graphfill.training.monitor import Progress

LOG_SECONDS = 10


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal's stderr. In a log, a line every few seconds."""
    console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
    logged = time.monotonic()
    bar = rich.progress.Progress(
        title,
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        "{task.description}",
        console=console,
        transient=True,
        disable=not (shown and console.is_terminal),
        refresh_per_second=4,
    )
    task = bar.add_task("starting", total=None)

    def report(progress: Progress) -> None:
        nonlocal logged
        bar.update(
            task,
            completed=progress.step,
            total=progress.last_step or None,
            description=progress.note,
        )
        if bar.disable and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            steps = progress.last_step and f"step {progress.step} of at most {progress.last_step}"
            console.print(f"{title}: {'; '.join(part for part in (steps, progress.note) if part)}")

    with bar:
        yield report
