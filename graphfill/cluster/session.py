"""Reaching Ray: the caller's own session, a cluster by address, or a private one."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphfill.cluster.ray_internals import single_machine_mode
from graphfill.errors import GraphfillError, InputError
from graphfill.runtime.environment import environment

# Ray reads its token once in a process, so every private cluster that it starts shares one.
_TOKEN = secrets.token_hex(32)
_private: list[bool] = []  # one entry while a private Ray is open
# Nobody reads a private Ray's metrics or events, and its one node has no other to report to.
QUIET_NODE = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "10000",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    # Workers started ahead would have another environment than the run's, and so stay idle.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


@contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[bool]:
    """Yields whether the cluster is private, and so on this machine alone."""
    if ray.is_initialized():
        yield bool(_private)
    elif address := address or os.environ.get("RAY_ADDRESS"):
        try:
            _init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
        try:
            yield False
        finally:
            ray.shutdown()
    else:
        with private_ray(cpus):
            yield True


def _init(address: str, **options: Any) -> None:
    """`ray.init`, but keep our SIGTERM handler: the one that Ray installs exits silently."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, **options)
    if callable(handler) and signal.getsignal(signal.SIGTERM) != handler:
        signal.signal(signal.SIGTERM, handler)


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


@contextmanager
def unwrapping_errors() -> Iterator[None]:
    """Raise an actor's `GraphfillError` as it was, without the traceback that Ray wraps it in."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, GraphfillError):
            raise error.cause from None
        raise


@contextmanager
def private_ray(cpus: int) -> Iterator[None]:
    """A Ray on this machine that sends nothing beyond loopback, and writes nothing to $HOME."""
    real_home = {"HOME": str(Path.home())}
    with loopback_only() as node_variables:
        try:
            with environment(QUIET_NODE | node_variables):
                _init(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": real_home},
                )
            _private.append(True)
            yield
        finally:
            _private.clear()
            ray.shutdown()


@contextmanager
def loopback_only() -> Iterator[dict[str, str]]:
    """Set this process up for a private Ray. Yields more variables, to set while nodes start."""
    loopback = socket.if_indextoname(1)
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        # Otherwise Ray finds its own address by connecting a socket to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }
    with (
        tempfile.TemporaryDirectory(prefix="graphfill-") as home,
        environment(variables),
        single_machine_mode(),
    ):
        # Without this file, the dashboard process probes three clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Packages in the user's own site folder are found through HOME, so name it outright.
        yield {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
