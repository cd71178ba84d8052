"""PyG 2.8 calls `torch.jit.script` on two classes as it is imported, and torch 2.16 has none."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def pyg_importable() -> Iterator[None]:
    """In the block, a missing `torch.jit.script` returns what it is given, uncompiled."""
    jit: Any = import_module("torch.jit")
    if hasattr(jit, "script"):
        yield
        return
    jit.script = lambda scripted: scripted
    try:
        yield
    finally:
        del jit.script


def import_pyg() -> ModuleType:
    """Import `torch_geometric`, and return it. After this, ordinary imports of it work too."""
    with pyg_importable():
        return import_module("torch_geometric")
