"""graphfill fills in the missing attributes of a graph's nodes. See docs/python.md."""

from __future__ import annotations

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphfill.errors import GraphfillError, InputError
from graphfill.runtime.pyg_import import import_pyg
from graphfill.terminal import escape_notice

if TYPE_CHECKING:
    from graphfill.api.fill import fill
    from graphfill.api.graph import Graph
    from graphfill.api.loader import NeighborLoader
    from graphfill.api.run import Run, train
    from graphfill.api.scale import scale

__all__ = [
    "Graph",
    "GraphfillError",
    "InputError",
    "NeighborLoader",
    "Run",
    "fill",
    "import_pyg",
    "scale",
    "train",
]

logging.getLogger("graphfill").addFilter(escape_notice)

# Imported on first use, so that `graphfill --help` does not wait for numba or torch.
_HOMES = {
    "Graph": "graph",
    "NeighborLoader": "loader",
    "Run": "run",
    "train": "run",
    "scale": "scale",
    "fill": "fill",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphfill' has no attribute {name!r}")
    return getattr(import_module(f"graphfill.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
