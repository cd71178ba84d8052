"""Running a command, and watching its time and memory."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HOLDER = """
import sys, numpy, psutil
open("/proc/self/oom_score_adj", "w").write("1000")
held = []
while (more := psutil.virtual_memory().available - float(sys.argv[1])) > 1e7:
    held.append(numpy.ones(int(min(more, 1e9)), numpy.uint8))
print(flush=True)
sys.stdin.read()
"""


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


@contextmanager
def leaving_free(size: float) -> Iterator[None]:
    """Another process holds the rest of the memory, and is killed first if it runs out."""
    command = [sys.executable, "-c", HOLDER, str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield
        if holder.poll() is not None:
            raise RuntimeError("The process that held the memory was killed.")
