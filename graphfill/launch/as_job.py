"""A command inside a Ray job. A job's log mixes stdout with stderr, so results are marked."""

from __future__ import annotations

import io
import sys
from contextlib import redirect_stdout

MARK = "result| "


def print_line(line: str) -> None:
    """A line of such a log, on the stream that it came from."""
    print(
        line.removeprefix(MARK),
        file=sys.stdout if line.startswith(MARK) else sys.stderr,
        flush=True,
    )


if __name__ == "__main__":
    from graphfill.launch.cli import main

    results = io.StringIO()
    try:
        with redirect_stdout(results):
            main()
    finally:
        sys.stdout.writelines(f"{MARK}{line}\n" for line in results.getvalue().splitlines())
