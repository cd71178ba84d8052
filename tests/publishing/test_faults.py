"""Commands that overlap, are killed or stopped, or run out of disk."""

import io
import random

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from graphfill import Graph, Run, train
from graphfill.runtime.files.location import Location
from tests.faults import forking
from tests.results import BASELINE, contents, generate, litter, put, put_shop

FOREIGN = [
    "notes.txt",
    "graph/generation-0123456789ab/mine",
    "run/checkpoints/epoch1.safetensors",
    "run/series/prices.om",
    "run/report.html",
    "out1.csv",
    "parts1.parquet/part-00000.parquet",
]
PARTS = ["a,b", "c,d,e"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with forking(tmp_path_factory.mktemp("logs")) as start:
        yield start


def succeed(child):
    assert child.finish() == 0, child.said()


class Results:
    """Each kind of result in one folder: a command for either version, and which one is there."""

    def __init__(self, folder, source):
        self.folder, self.source = folder, source
        self.graphs = [Graph.generate(60, 150, 4, missing=0.3, seed=n) for n in (0, 1)]
        self.runs = [
            train(self.graphs[0], out=source / str(n), model="popular", seed=n) for n in (0, 1)
        ]

    def command(self, kind, version):
        folder = self.folder
        return {
            "graph": generate(folder / "graph", version),
            "run": [
                "train",
                self.graphs[0].url,
                "--out",
                folder / "run",
                "--seed",
                version,
                *BASELINE,
            ],
            "table": ["predict", self.source / str(version), "--out", folder / "out[1].csv"],
            "parts": ["parts", folder / "parts?.parquet", PARTS[version]],
        }[kind] + ["--overwrite"]

    def graph(self):
        (graph := Graph.open(str(self.folder / "graph"))).verify()
        return [each.stored.manifest.digest for each in self.graphs].index(
            graph.stored.manifest.digest
        )

    def run(self):
        run = Run.open(str(self.folder / "run"))
        assert run.metrics["test"] == self.runs[run.config.seed].metrics["test"]
        return run.config.seed

    def table(self):
        found = pyarrow.csv.read_csv(io.BytesIO((self.folder / "out[1].csv").read_bytes()))
        return [run.predict()["value"].to_pylist() for run in self.runs].index(
            found["value"].to_pylist()
        )

    def parts(self):
        files = contents(self.folder / "parts?.parquet")
        if files.pop("_SUCCESS", None) is None and not self.folder.is_local:
            return None  # a bucket cannot swap folders, so this is how a reader tells
        values = [
            pq.read_table(io.BytesIO(files[name]))["value"][0].as_py() for name in sorted(files)
        ]
        return PARTS.index(",".join(values))


def test_no_sequence_of_faults_changes_a_foreign_byte_or_breaks_a_result(place, start, tmp_path):
    rng, results = random.Random(0), Results(place, tmp_path)
    kinds = ["graph", "run", "table", "parts"]
    for name in FOREIGN:
        put(place / name, name.encode())
    for kind in kinds:
        succeed(start(results.command(kind, 0)))

    for _ in range(32 if place.is_local else 8):
        kind, version = rng.choice(kinds), rng.randrange(2)
        fault = rng.choice(["SIGKILL", "SIGKILL", "SIGTERM", "SIGSTOP", "full", None])
        found = getattr(results, kind)
        first = start(results.command(kind, version), fault, rng.randrange(24))
        winners = set()
        if fault == "SIGSTOP":
            first.resolve()
            found()
        if fault in ("SIGSTOP", None) and start(results.command(kind, 1 - version)).finish() == 0:
            winners.add(1 - version)
        if first.finish() == 0:
            winners.add(version)
        assert "Traceback" not in first.said()
        assert found() in (winners or {0, 1, None})
        assert winners or fault not in ("SIGSTOP", None)
        files = contents(place)
        assert all(files[name] == name.encode() for name in FOREIGN)

    for kind in kinds:
        succeed(start(results.command(kind, 1)))
        assert getattr(results, kind)() == 1
    assert not litter(place)
    assert len((place / "graph").children()) == 3  # the manifest, its generation, the foreign one


def test_a_run_killed_between_its_files_opens_and_is_found_done(place, start, tmp_path):
    results = Results(place, tmp_path)
    succeed(start(results.command("run", 0)))
    killed = start(results.command("run", 1), "SIGKILL", after="run/history.json")
    assert killed.finish() is None and results.run() == 1
    succeed(start(results.command("run", 1)[:-1]))
    assert results.run() == 1 and not litter(place)


def test_of_two_trainings_one_is_refused(place, start, tmp_path):
    results = Results(place, tmp_path)
    first = start(results.command("run", 0)[:-1], "SIGSTOP", after="weights.safetensors")
    first.resolve()
    second = start(results.command("run", 1)[:-1])
    statuses = [second.finish(), first.finish()][::-1]
    assert statuses.count(0) == 1 and results.run() == statuses.index(0)


def test_a_slow_partition_does_not_undo_a_newer_import(place, start):
    old = Graph.generate(60, 150, 4, out=str(place))
    slow = start(["partition", place, "--parts", 2], "SIGSTOP", after="generation-")
    slow.resolve()
    imported = start([*generate(place, 1), "--overwrite"]).finish() == 0
    assert imported != (slow.finish() == 0)
    (graph := Graph.open(str(place))).verify()
    assert imported == (graph.stored.manifest.digest != old.stored.manifest.digest)


def test_a_full_disk_is_named_and_spares_the_old_run(place, start, tmp_path):
    results = Results(place, tmp_path)
    succeed(start(results.command("run", 0)))
    before = contents(place)
    full = start(
        results.command("run", 1), "full", after="metrics.json" if not place.is_local else ""
    )
    assert full.finish() == 1 and f"Cannot write {place / 'run'}" in full.said()
    assert contents(place) == before


def test_fill_that_fails_leaves_the_old_run_its_graph(start, tmp_path):
    folder = Location.of(tmp_path)
    fill = ["fill", *put_shop(folder), "--out", folder / "out.csv", "--run", folder / "run"]
    succeed(start([*fill, *BASELINE]))
    fill += [*BASELINE, "--overwrite", "--directed"]
    assert start(fill, "SIGKILL", after="weights.safetensors").finish() is None
    assert len(Run.open(tmp_path / "run").predict())
    succeed(start(fill))
    assert len(list(tmp_path.glob("run/graph/generation-*"))) == 1


@pytest.mark.parametrize("after", ["generation-", "weights.safetensors"])
def test_fill_leaves_no_copy_of_the_table(start, tmp_path, after):
    folder, cache = Location.of(tmp_path), tmp_path / "cache"
    cache.mkdir()
    fill = ["fill", *put_shop(folder), "--out", folder / "out.csv", "--cache-dir", cache, *BASELINE]
    stopped = start(fill, "SIGTERM", 1, after)
    assert stopped.finish() == 1 and stopped.said().endswith("Stopped by SIGTERM.\n")
    assert not litter(folder) and not list(cache.iterdir())

    assert start(fill, "SIGKILL", 1, after).finish() is None and list(cache.iterdir())
    succeed(start(fill))
    assert not litter(folder) and not list(cache.iterdir())
