"""A command inside a Ray job. A job's log mixes stdout with stderr, so results are marked."""

from __future__ import annotations

import io
import re
import sys
from contextlib import redirect_stdout

from graphfill.terminal import show

MARK = "result| "
COLOURS = re.compile(r"\x1b\[[\d;]*m")  # Ray colours its own lines, which read better plain


def print_line(line: str) -> None:
    """A line of such a log, on the stream that it came from."""
    stream = sys.stdout if line.startswith(MARK) else sys.stderr
    show(COLOURS.sub("", line.removeprefix(MARK)), file=stream)


if __name__ == "__main__":
    from graphfill.launch.cli import main

    results = io.StringIO()
    try:
        with redirect_stdout(results):
            main()
    finally:
        sys.stdout.writelines(f"{MARK}{line}\n" for line in results.getvalue().splitlines())
