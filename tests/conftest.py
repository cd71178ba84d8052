import os
import re
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import graphfill
from graphfill.features.types import COLUMN_TYPES
from graphfill.runtime.files.location import Location
from graphfill.runtime.pool import cores
from graphfill.runtime.pyg_import import pyg_importable
from tests.network import enter_namespace
from tests.servers import MinIO, needs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
MOST_PROCESSES = 4
# These files start first, so that no process is left with a long one at the end. The first two
# also compile most of the kernels, and few of the same.
LONGEST_FIRST = [
    "gpu/test_sampling.py",
    "tasks/test_classify.py",
    "cluster/test_results.py",
    "cluster/test_failures.py",
    "cluster/test_workers.py",
    "cluster/test_nodes.py",
    "gpu/test_stand_in.py",
    "tasks/test_training.py",
    "tasks/test_fill.py",
    "cluster/test_network.py",
    "cluster/test_metrics.py",
    "training/test_recovery.py",
    "store/test_buckets.py",
    "tasks/test_link.py",
    "features/test_planned.py",
    "publishing/test_faults.py",
]


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Unless paths or -n are given, pytest-xdist spreads the files over the cores."""
    option = config.option
    unset = getattr(option, "numprocesses", "no xdist") is None and not option.usepdb
    if unset and not option.file_or_dir and not hasattr(config, "workerinput") and cores() > 1:
        option.numprocesses = min(cores(), MOST_PROCESSES)
        option.dist = "loadfile"  # a file's tests share graphs, runs and clusters
        option.loadscopereorder = False  # it would take the files with the most tests first
    if getattr(option, "numprocesses", None):
        # Idle OpenMP and BLAS threads would spin on the cores that the other processes need.
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
    return (yield)


def pytest_configure():
    # Subprocesses run the checkout too, and so share its compiled kernels.
    paths = [str(ROOT), str(ROOT / "tests/startup")]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(paths))
    # After `pip install --no-compile`, each subprocess would otherwise compile torch's source anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # Ray lowers its workers' priority, and on a busy machine they would then miss their deadlines.
    os.environ.setdefault("RAY_worker_niceness", "0")
    if not torch.cuda.is_available():  # it must be set before Triton is imported
        os.environ["TRITON_INTERPRET"] = "1"
    # Where it is allowed, nothing that the tests start can reach beyond this machine.
    enter_namespace()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    with pyg_importable():
        return (yield)


def pytest_collection_modifyitems(items):
    places = {ROOT / "tests" / name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"needs {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def sets():
    """A small graph with one set column, a fifth of it blank."""
    return graphfill.Graph.generate(600, 2400, 120, sparse=True, missing=0.2)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = MinIO(needs("minio"), tmp_path_factory.mktemp("minio"))
    with server.running():
        yield server


@pytest.fixture
def bucket(minio):
    """The URL of an empty folder in a real MinIO."""
    return minio.folder()


@pytest.fixture(params=["disk", "minio"])
def place(request, tmp_path):
    """An empty folder, on local disk and in a bucket."""
    if request.param == "minio":
        return Location.of(request.getfixturevalue("bucket"))
    (tmp_path / "place").mkdir()
    return Location.of(tmp_path / "place")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, checks its status, and returns what it said."""
    from graphfill.launch.cli import run_command

    def run(*arguments, status=0):
        found = run_command([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, err
        # A Ray that many tests share warns, at any moment, of how many processes it has started.
        out = re.sub(r".*\(raylet\).* worker processes have been started.*\n", "", out)
        return err if status else out

    return run


@pytest.fixture
def wide(monkeypatch):
    """Every category and set goes through shortlists, and most of its values are not drawn."""
    for kind in ("category", "set"):
        monkeypatch.setattr(COLUMN_TYPES[kind], "wide_above", 1)
    monkeypatch.setattr("graphfill.features.tensors.DENSE_ABOVE", 1)
    monkeypatch.setattr("graphfill.models.sampled_softmax.DRAWS", {"training": 4, "validation": 4})
