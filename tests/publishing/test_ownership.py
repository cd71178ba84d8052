"""Only what graphfill wrote is replaced, and never an input."""

import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphfill
from graphfill import Graph, InputError, Run
from graphfill.runtime.files.location import Location
from tests.results import BASELINE, contents, generate, litter, put, put_shop, write_parts


@pytest.fixture(scope="module")
def graph():
    return Graph.generate(60, 150, 4, missing=0.3)


@pytest.fixture(scope="module")
def run(graph):
    return graphfill.train(graph, model="popular")


@pytest.fixture
def quick_page(monkeypatch):
    """A report without its charts, which take a second to draw."""
    monkeypatch.setattr("graphfill.report.page._sections", lambda *_: [])


def parquet(table):
    pq.write_table(table, sink := io.BytesIO())
    return sink.getvalue()


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("marked", [False, True])
def test_a_foreign_folder_of_parts_is_refused(place, run, marked):
    put(place / "out.parquet/part-00000.parquet", parquet(pa.table({"id": ["a"], "mine": [1]})))
    if marked:
        put(place / "out.parquet/_SUCCESS", b"")
    before = contents(place)
    for overwrite in (False, True):
        with pytest.raises(InputError, match="holds others"):
            run.write_predictions(str(place / "out.parquet"), overwrite=overwrite)
    assert contents(place) == before


def test_foreign_files_at_a_results_names_are_refused(place, graph, cli):
    names = ["weights.safetensors", "metrics.json", "history.json", "run.json", "manifest.json"]
    for name in [*names, "runs.json", "scale.md"]:
        folder = place / f"with-{name}"
        put(folder / name, b'{"format": 1}')
        command = ["train", graph.url, "--out", folder, *BASELINE]
        if name == "manifest.json":
            command = generate(folder)
        elif name not in names:
            command = ["scale", graph.url, "--out", folder, "--workers", "1"]
        for flags in ([], ["--overwrite"]):
            assert f"{name} is in the way" in cli(*command, *flags, status=2)
        assert contents(folder) == {name: b'{"format": 1}'}


def test_a_file_that_the_user_put_in_a_run_is_not_the_runs(place, graph, cli):
    command = ["train", graph.url, "--out", place, *BASELINE, "--overwrite"]
    cli(*command)
    put(place / "metrics.json", b'{"test": "mine"}')
    before = contents(place)
    assert "metrics.json is in the way" in cli(*command, status=2)
    assert contents(place) == before


def test_a_report_replaces_only_a_report_and_goes_with_its_run(place, graph, cli, quick_page):
    train, page = (
        ["train", graph.url, "--out", place, *BASELINE, "--overwrite"],
        place / "report.html",
    )
    cli(*train)
    old = Run.open(str(place))
    for _ in range(2):
        cli("report", place)
    cli(*train, "--seed", 1)
    assert not page.exists()
    with pytest.raises(InputError, match="trained anew"):
        old.report(str(page))

    put(page, b"<!doctype html><title>mine</title>")
    assert "report.html is in the way" in cli("report", place, status=2)
    cli(*train)
    assert b"mine" in page.read_bytes() and not litter(place)


def test_a_path_is_never_a_glob(place, graph, cli):
    for name in (
        "run1/checkpoints/mine",
        "out/a.parquet",
        "out/b.parquet/mine",
        "g1/manifest.json",
    ):
        put(place / name, b"mine")
    before = contents(place)
    sat = ["--max-steps=1", "--checkpoint-every=0", "--walks=4", "--context=2", "--device=cpu"]
    cli("train", graph.url, "--out", place / "run[1]", *sat)
    for seed in (0, 1):
        cli(*generate(place / "g?", seed), "--overwrite")
        cli("predict", place / "run[1]", "--out", place / "out/*.parquet", "--overwrite")
        write_parts(place / "out/*.parquet", ["a", str(seed)], overwrite=True)
    after = contents(place)
    assert before.items() <= after.items() and "out/*.parquet/part-00001.parquet" in after
    assert not (place / "run[1]/checkpoints").exists()


def test_parts_are_found_done_and_a_changed_one_is_the_users(place):
    write_parts(out := place / "out.parquet", "ab")
    write_parts(out, "ab")
    with pytest.raises(InputError, match="--overwrite"):
        write_parts(out, "ba")
    put(out / "part-00001.parquet", parquet(pa.table({"value": ["mine"]})))
    with pytest.raises(InputError, match="holds others"):
        write_parts(out, "ab", overwrite=True)


def test_parts_beside_an_empty_marker_are_known_by_their_columns(place, run):
    table, out = run.predict(), place / "out.parquet"
    for name, content in enumerate([table[:5], table[5:]]):
        put(out / f"part-{name:05}.parquet", parquet(content))
    put(out / "_SUCCESS", b"")
    run.write_predictions(str(out))
    assert out.is_folder()
    run.write_predictions(str(out), ids=["1"], overwrite=True)
    assert list(contents(place)) == ["out.parquet"]


@pytest.mark.parametrize("archive", ["format-1.zip", "format-2.zip"])
def test_released_and_damaged_results_are_replaced(tmp_path, cli, archive):
    zipfile.ZipFile(Path(__file__).parents[1] / "formats" / archive).extractall(tmp_path)
    for file in (tmp_path / "paper").glob("*.*"):
        if file.name in ("run.json", "weights.safetensors"):
            file.write_bytes(file.read_bytes()[:-9])
    for name in ("complete", "paper", "classify", "link"):
        cli("train", tmp_path / "graph", "--out", tmp_path / name, *BASELINE, "--overwrite")
    cli(*generate(tmp_path / "graph"), "--overwrite")
    assert len(list((tmp_path / "graph").iterdir())) == 2


def test_no_command_replaces_an_input(place, cli, tmp_path):
    tables = put_shop(place / "in")
    put(place / "ids.csv", b"id\np0001\n")
    cli("import", place / "graph", *tables)
    cli("train", place / "graph", "--out", place / "run", *BASELINE)
    stored = place / "graph" / Graph.open(str(place / "graph")).stored.manifest.generation
    outs = [tables[1], tables[3], place / "ids.csv", stored / "table.parquet"]
    if place.is_local:
        os.symlink(tables[3].path, tmp_path / "soft.csv")
        os.link(tables[3].path, tmp_path / "hard.csv")
        os.symlink(f"{place}/run/metrics.json", tmp_path / "metrics.csv")
        outs += [tmp_path / name for name in ("soft.csv", "hard.csv", "metrics.csv")]
    before = contents(place)
    predict = ["predict", place / "run", "--ids", place / "ids.csv", "--out"]
    fill = ["fill", *tables[:3], place / "**/nodes.csv", *BASELINE, "--out"]
    for command in (
        *([*predict, out] for out in outs),
        [*fill, tables[3]],
        [*fill, place / "new/deep/nodes.csv"],
        ["import", place / "graph", *tables[:3], stored / "table.parquet"],
    ):
        assert "the input" in cli(*command, "--overwrite", status=2)
    assert contents(place) == before


def test_inputs_are_known_through_a_linked_part_and_after_a_move(tmp_path, cli):
    tables = put_shop(Location.of(old := tmp_path / "old"))
    (old / "parts").mkdir()
    (old / "parts/0.csv").symlink_to("../nodes.csv")
    fill = ["fill", *tables[:3], old / "parts", "--run", old / "run", *BASELINE, "--overwrite"]
    assert "the input" in cli(*fill, "--out", old / "nodes.csv", status=2)
    cli(*fill, "--out", old / "filled.csv")
    shutil.move(old, new := tmp_path / "new")
    predict = ["predict", new / "run", "--graph", new / "run/graph", "--overwrite"]
    assert "the input" in cli(*predict, "--out", new / "nodes.csv", status=2)


def test_modes_and_links_are_kept(tmp_path, graph, run, cli):
    (real := tmp_path / "real.dat").write_text("old")
    real.chmod(0o600)
    (link := tmp_path / "out.parquet").symlink_to(real)
    run.write_predictions(link, overwrite=True)
    assert link.is_symlink() and mode(real) == 0o600 and pq.read_table(real) == run.predict()
    write_parts(Location.of(link), "ab", overwrite=True)
    assert link.is_symlink() and (mode(real), *map(mode, real.iterdir())) == (0o700, *[0o600] * 3)

    cli(*(train := ["train", graph.url, "--out", tmp_path, *BASELINE, "--overwrite"]))
    (tmp_path / "metrics.json").chmod(0o600)
    cli(*train)
    assert mode(tmp_path / "metrics.json") == 0o600


def test_an_experiment_replaces_only_its_own_files(place, monkeypatch):
    from graphfill.runtime.files.publish import publishing_in
    from graphfill.training import scaling
    from graphfill.training.experiment import Experiment

    monkeypatch.setattr(scaling, "plot", lambda *_: b"a plot")
    stages = dict.fromkeys(scaling.STAGES, 0.1)
    timed = {"workers": 1, "batch_size": 8, "seeds_per_s": 9.0, "stage_seconds_per_step": stages}

    def conduct():
        with publishing_in(place) as publication:
            experiment = Experiment(publication, {"graph": "a", "mode": "weak", "config": {}}, True)
            experiment.add(timed)
            experiment.conclude(scaling.summarize(experiment.runs))

    conduct()
    fields = (place / "runs.json").peek_json()
    del fields["checksums"]  # which an experiment need not have
    put(place / "runs.json", json.dumps(fields).encode())
    conduct()
    put(place / "scale.md", (place / "scale.md").read_bytes() + b"My notes")
    with pytest.raises(InputError, match=r"scale\.md is in the way"):
        conduct()


def test_the_demos_baselines_raise_no_notice(graph, caplog):
    from graphfill.api.demo import baseline_runs

    runs = baseline_runs(graph)
    assert any(run.metrics["columns"] for run in runs.values()) and not caplog.text
