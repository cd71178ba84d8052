import logging
import os
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.servers import free_port


@pytest.fixture(scope="module")
def cluster():
    """One private Ray for a whole module. It has CPUs for groups of 1, 2 and 3 workers at once."""
    from graphfill.cluster.session import private_ray

    with private_ray(cpus=6):
        yield


@pytest.fixture(scope="module")
def reused_workers(cluster):
    from tests.cluster.reuse import reusing_workers

    with reusing_workers():
        yield


class Nodes:
    """A Ray cluster on loopback. Each node has one CPU for a worker, and a cache of its own."""

    def __init__(self, starting, folder):
        from ray.cluster_utils import Cluster

        self.cluster = Cluster()
        self.starting = starting
        self.folder = folder
        self.caches = []

    def add(self, **options):
        self.caches.append(self.folder / str(len(self.caches)))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with patch.dict(os.environ, self.starting, XDG_CACHE_HOME=str(self.caches[-1]), PATH=path):
            return self.cluster.add_node(num_cpus=1, object_store_memory=200 << 20, **options)

    def start_two(self):
        quick = {"health_check_period_ms": 1000, "health_check_timeout_ms": 5000}
        self.add(include_dashboard=True, dashboard_port=(port := free_port()), _system_config=quick)
        self.dashboard = f"http://127.0.0.1:{port}"
        self.add()


def two_nodes(starting, folder, tries=3):
    """A raylet gives its agent 15 s to start, which a busy machine can miss."""
    nodes = Nodes(starting, folder)
    try:
        nodes.start_two()
    except Exception as error:  # Ray raises nothing narrower
        nodes.cluster.shutdown()
        if tries == 1 or "timed out" not in str(error).lower():
            raise
        return two_nodes(starting, folder, tries - 1)
    return nodes


@pytest.fixture(scope="module")
def nodes(minio, tmp_path_factory):
    """Two nodes that reach MinIO, joined by this process."""
    import ray

    from graphfill.cluster.session import loopback_only

    with loopback_only() as starting:
        nodes = two_nodes(starting, tmp_path_factory.mktemp("nodes"))
        try:
            ray.init(nodes.cluster.address, logging_level=logging.ERROR, log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.cluster.shutdown()
