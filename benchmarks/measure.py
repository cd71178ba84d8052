"""Running a command, and watching its time and memory."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak: int  # bytes of anonymous memory, over the process and all that it started
    said: str
    disk: int  # the most that the temporary folder's disk filled meanwhile


def measure(command: list, **options) -> Cost:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        free = least = shutil.disk_usage(tempfile.gettempdir()).free
        process = subprocess.Popen([*map(str, command)], stdout=out, stderr=errors, **options)
        while process.poll() is None:
            peak = max(peak, _anonymous(process.pid))
            least = min(least, shutil.disk_usage(tempfile.gettempdir()).free)
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        out.seek(0), errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed: {errors.read()}")
        return Cost(seconds, peak, out.read(), free - least)


def graphfill(*arguments: object, **options) -> Cost:
    return measure([sys.executable, "-m", "graphfill", *arguments], **options)


def _anonymous(pid: int) -> int:
    total = 0
    with suppress(OSError, IndexError):  # it may end at any moment
        total += 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_anonymous(int(child)) for child in children.read_text().split())
    return total
