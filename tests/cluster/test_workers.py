import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray

import graphfill
from graphfill import Graph, InputError
from graphfill.cluster.actors import ActorPeers
from graphfill.config import Machines
from graphfill.features.peers import Sharding
from graphfill.features.placement import distributed_feature_store
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.budget import Budget
from tests.tables import shop

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]


def test_rows_arrive_from_the_other_workers_actor():
    graph = Graph.generate(200, 600, 8, parts=4).stored.within(Budget.of(Machines(memory=1)))
    items, names = {}, {}
    everyone_is_here = threading.Barrier(2, timeout=60)

    def join(rank):
        def gather(item):
            items[rank] = item
            if isinstance(item, str):
                names[rank] = item
            everyone_is_here.wait()
            gathered = [items[0], items[1]]
            everyone_is_here.wait()
            return gathered

        return distributed_feature_store(Sharding(graph, rank, 2, gather), ActorPeers)

    with ThreadPoolExecutor(2) as pool:
        first, _second = pool.map(join, [0, 1])
    nodes = np.random.default_rng(0).permutation(200)
    border = graph.manifest.bounds[2]
    assert np.array_equal(
        first.read(None, nodes)[0].matrix, LocalFeatureStore(graph).read(None, nodes)[0].matrix
    )
    assert first.remote_rows == 200 - border

    ray.kill(ray.get_actor(names[1]))
    assert len(first.read(None, np.arange(border))[0]) == border
    with pytest.raises(ray.exceptions.RayActorError):
        for _ in range(1000):  # the actor takes a moment to die
            first.read(None, nodes)


def test_a_workers_own_message_reaches_the_caller(tmp_path):
    graph = Graph.generate(200, 600, 8, parts=2, out=tmp_path)
    file = tmp_path / graph.stored.manifest.generation / "column0.values"
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(InputError, match=r"column0\.values is damaged"):
        graphfill.train(graph, workers=2, device="cpu", memory="1kB")


def test_another_process_joins_by_address_and_leaves_only_the_run(sets, tmp_path):
    command = [sys.executable, "-m", "graphfill", "train", sets.url, "--out", tmp_path]
    command += ["--workers", "2", "--max-steps", "3", "--device", "cpu"]
    subprocess.run([*command, "--address", ray.get_runtime_context().gcs_address], check=True)
    assert graphfill.Run.open(tmp_path).metrics["workers"] == 2
    assert [path.name for path in tmp_path.iterdir() if not path.is_file()] == ["series"]


def test_actors_build_the_graph_that_one_process_does(tmp_path):
    made = [Graph.generate(30_000, 1_100_000, 8, parts=4, memory="8MB", workers=n) for n in (1, 3)]
    alone, several = (graph.stored.manifest for graph in made)
    assert several.digest == alone.digest and several.balance <= 1.05
    assert several.edge_cut < 1.1 * alone.edge_cut
    again = made[0].partition(6, workers=2, memory="8MB").stored
    assert again.contents().digest(again.budget) == alone.digest

    edges, nodes = shop()
    for number in range(4):
        pq.write_table(edges[500 * number : 500 * number + 500], tmp_path / f"{number}.parquet")
    alone, several = (Graph.from_tables(tmp_path, nodes, workers=n).stored.manifest for n in (1, 2))
    assert several.digest == alone.digest
    pq.write_table(edges.rename_columns(["a", "b"]), tmp_path / "4.parquet")
    with pytest.raises(InputError, match=r"^The parts of .* differ in their columns"):
        Graph.from_tables(tmp_path, nodes, workers=2)


def test_more_gpu_workers_than_gpus_are_refused(sets):
    with pytest.raises(InputError, match="a GPU for each"):
        graphfill.train(sets, workers=100, device="cuda")
