"""The log of a Ray job. It mixes stdout with stderr, so the lines of stdout are marked."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from graphfill.terminal import show

MARK = "result| "
COLOURS = re.compile(r"\x1b\[[\d;]*m")  # Ray colours its own lines, which read better plain


@contextmanager
def marking_stdout() -> Iterator[None]:
    """Inside the job: what the block prints comes out at its end, with each line marked."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    finally:
        sys.stdout.writelines(f"{MARK}{line}\n" for line in printed.getvalue().splitlines())


def print_line(line: str) -> None:
    """At the submitter: print a line of the log on the stream that it came from."""
    stream = sys.stdout if line.startswith(MARK) else sys.stderr
    show(COLOURS.sub("", line.removeprefix(MARK)), file=stream)
