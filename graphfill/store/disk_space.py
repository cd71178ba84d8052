"""Refusing, before the work, a graph for which the disk has no room. See docs/sizing.md."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from graphfill.errors import GraphfillError
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location

NODE_BYTES = 12  # in a stored graph: a CSR pointer and a stable id
EDGE_BYTES = 8  # an entry in each end's list
SORTING_BYTES = 16  # of scratch for each edge, while the entries are sorted

_destination: ContextVar[Location | None] = ContextVar("destination", default=None)


@contextmanager
def writing_to(root: Location) -> Iterator[None]:
    """Name the graph's folder to `check_disk`, for the readers that run in the block."""
    token = _destination.set(root)
    try:
        yield
    finally:
        _destination.reset(token)


def check_graph_fits(root: Location, size: int) -> None:
    if root.is_local and (free := _free(Path(root.path))) < size:
        raise GraphfillError(
            f"The graph will take about {_size(size)}, and the disk of {root} has {_size(free)} "
            "free. Free some space, or write it elsewhere."
        )


def check_disk(budget: Budget, rows: int, graph_bytes: int, cell_bytes: int = 0) -> None:
    """`rows` edges are to be sorted, and `cell_bytes` of the graph are its columns.

    Scratch files shrink as the graph is written, so a disk that has both needs the larger.
    """
    if root := _destination.get():
        check_graph_fits(root, graph_bytes)
    scratch = max(size * (size > budget.largest) for size in (SORTING_BYTES * rows, cell_bytes))
    if scratch and (free := _free(budget.folder)) < scratch:
        raise GraphfillError(
            f"Working data will take about {_size(scratch)}, and the disk of {budget.folder} has "
            f"{_size(free)} free. Free some space, or give another --cache-dir."
        )


def _free(path: Path) -> int:
    path = path.absolute()
    usage = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists()))
    return usage.free if usage.total else sys.maxsize  # some network filesystems do not tell


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
