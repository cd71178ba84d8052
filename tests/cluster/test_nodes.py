"""Two Ray nodes with separate caches, and a real MinIO."""

import shutil
import subprocess
import sys
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

import graphfill
from graphfill import Graph
from graphfill.runtime.files.location import Location
from graphfill.store import arrays
from tests.cluster.reuse import reusing_workers

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def graph(minio):
    with patch.object(arrays, "BLOCK_BYTES", 1 << 16):
        return Graph.generate(9000, 60_000, 16, missing=0.5, parts=4, out=minio.folder())


@pytest.fixture(scope="class")
def reused_workers(nodes):
    """For a class alone, since they take all of the nodes' CPUs."""
    with reusing_workers():
        yield


@pytest.mark.usefixtures("reused_workers")
class TestTightMemory:
    @pytest.mark.parametrize(
        "settings", [{"walks": 64, "context": 16}, {"task": "classify"}], ids=str
    )
    def test_workers_that_cannot_copy_the_topology_give_one_workers_results(
        self, nodes, graph, bucket, settings
    ):
        settings |= {"dropout": 0, "max_steps": 8, "device": "cpu"}
        tight = {"workers": 2, "memory": graph.stored.manifest.size("neighbors") // 2}
        for cache in nodes.caches:  # in the last run, a node may have had the other rank
            shutil.rmtree(cache / "graphfill/blocks", ignore_errors=True)
        alone = graphfill.train(graph, **settings)
        several = graphfill.train(graph, out=f"{bucket}/run", **settings, **tight)
        assert several.metrics["final_loss"] == pytest.approx(alone.metrics["final_loss"], rel=1e-4)
        assert several.metrics["test"] == pytest.approx(alone.metrics["test"], abs=0.005)
        assert several.metrics["remote_bytes_per_step"] > 0

        for cache in nodes.caches:
            (copy,) = cache.glob("graphfill/blocks/*-neighbors.copy")
            assert 0.4 < 512 * copy.stat().st_blocks / copy.stat().st_size < 0.7

        out = Location.of(f"{bucket}/out.parquet")
        rows = alone.write_predictions(str(out), device="cpu", **tight)
        assert [child.name for child in out.children()] == [
            "_SUCCESS",
            "part-00000.parquet",
            "part-00001.parquet",
        ]
        assert pq.read_table(out.path, filesystem=out.fs) == alone.predict(device="cpu")
        assert alone.write_predictions(str(out), device="cpu") == rows  # which finds its work done

    @pytest.mark.parametrize("task", ["classify", "link"])
    def test_workers_without_a_cache_plan_their_reads_of_one_another(self, nodes, graph, task):
        settings = {"task": task, "model": "sage", "dropout": 0, "max_steps": 6, "device": "cpu"}
        settings["split"] = "0.9,0.001,0.001"
        alone = graphfill.train(graph, **settings).metrics
        several = graphfill.train(graph, workers=2, memory="10kB", cache_size=0, **settings).metrics
        assert several["final_loss"] == pytest.approx(alone["final_loss"], rel=1e-4)
        assert several["bytes"]["remote"] > 0


@pytest.mark.parametrize(
    "command", ["train {0}/graph --out {0}/run", "import {0}/new --edges {0}/parts"]
)
def test_a_path_that_other_nodes_cannot_see_is_refused(nodes, sets, tmp_path, command):
    """The command runs where a disk is mounted that Ray's nodes do not have."""
    prepare = (
        f"mount -t tmpfs none {tmp_path} && cd {tmp_path} && cp -r {sets.url} graph && mkdir parts"
    )
    prepare += " && echo 1,2 > parts/a.csv && echo 2,3 > parts/b.csv"
    mounted = ["unshare", "-m", "sh", "-c", f'{prepare} && "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs Linux and root")
    arguments = [
        *command.format(tmp_path).split(),
        "--workers=2",
        f"--address={nodes.cluster.address}",
    ]
    done = subprocess.run(
        [*mounted, sys.executable, "-m", "graphfill", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 2 and f"cannot see {tmp_path}" in done.stderr
    assert "Traceback" not in done.stderr
