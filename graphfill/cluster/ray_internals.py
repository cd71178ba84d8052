"""The things that graphfill needs and Ray has no public interface for.

Each checks that what it uses is there. pyproject.toml caps Ray at the version that is tested.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import ray

from graphfill.errors import GraphfillError

CONSTANTS = "ray._private.ray_constants"
TRAIN_CONTEXT = "ray.train.v2._internal.execution.context"


@contextmanager
def single_machine_mode() -> Iterator[None]:
    """Make Ray take loopback for this machine's address, and not connect a socket to find it.

    Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER for this only as it is imported.
    """
    constants = _module(CONSTANTS)
    before = _attribute(constants, "ENABLE_RAY_CLUSTER")
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


def train_controller() -> Any:
    """On a worker: Ray Train's controller actor, whose `abort` ends a run without a restart."""
    context = _attribute(_module(TRAIN_CONTEXT), "get_train_context")()
    controller = _attribute(context, "controller_actor")
    _attribute(controller, "abort")
    return controller


def drop_callbacks(trainer: Any, names: Collection[str]) -> None:
    """Leave out some of Ray Train's own callbacks, each of which starts a process. If Ray has
    changed, they stay, which costs only time."""
    if defaults := getattr(trainer, "_create_default_callbacks", None):
        trainer._create_default_callbacks = lambda: [
            callback for callback in defaults() if type(callback).__name__ not in names
        ]


def _module(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise _unsupported(name) from None


def _attribute(holder: Any, name: str) -> Any:
    if not hasattr(holder, name):
        raise _unsupported(name)
    return getattr(holder, name)


def _unsupported(name: str) -> GraphfillError:
    return GraphfillError(
        f"Ray {ray.__version__} has no {name}. Install the version that graphfill requires."
    )
