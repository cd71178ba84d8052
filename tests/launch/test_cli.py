import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "graphfill", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Usage" in done.stdout and "graphfill.config" in imported
    assert not imported & {"torch", "ray", "numba", "pyarrow"}


def test_one_worker_imports_neither_ray_nor_torchs_compiler(sets):
    code = f"import graphfill, sys; graphfill.train({sets.url!r}, max_steps=2, device='cpu')"
    code += "; print([name for name in ('ray', 'torch._dynamo') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_commands_in_order(cli, tmp_path):
    graph, run = tmp_path / "graph", tmp_path / "run"
    cli("generate", graph, "--nodes", 200, "--edges", 700, "--attributes", 5, "--missing", 0.1)
    cli("partition", graph, "--parts", 3)
    assert json.loads(cli("info", graph, "--json"))["parts"] == 3
    assert "rmse" in cli("train", graph, "--out", run, "--max-steps", 4)
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["steps"], metrics["resumed_from_step"]) == (4, 0)
    assert min(*metrics["throughput"].values(), metrics["seconds"], metrics["final_loss"]) > 0
    assert cli("predict", run, "--out", tmp_path / "out.csv").startswith("20 rows")

    weights = run / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "weights.safetensors is damaged" in cli(
        "predict", run, "--out", tmp_path / "b.csv", status=2
    )


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("import out --edges nowhere.csv", "nowhere.csv"),
        ("import out --from nowhere.npz", "nowhere.npz"),
        ("import out", "--edges"),
        ("import out --edges e.csv --parts 0", "--parts"),
        ("import out --edges e.csv --kind a=colour", "--kind"),
        ("generate out --nodes 3 --edges 9 --attributes 1", "--edges"),
        ("info nowhere", "nowhere"),
        ("info .", "manifest.json"),
        ("info gopher://graph", "gopher"),
        ("train GRAPH", "--out"),
        ("train GRAPH --out out --colour red", "--colour"),
        ("train GRAPH --out out --model oracle", "oracle"),
        ("train GRAPH --out out --split 0.9,0.9,0.9", "--split"),
        ("train GRAPH --out out --split half", "--split"),
        ("train GRAPH --out out --workers 0", "--workers"),
        ("train GRAPH --out out --dropout nan", "--dropout"),
        ("train GRAPH --out out --fanout 0", "--fanout"),
        ("train GRAPH --out out --device cuda:99", "--device"),
        ("train GRAPH --out out --fill colour", "colour"),
        ("train GRAPH --out /dev/null/out", "/dev/null"),
        ("predict nowhere --out out.csv", "nowhere"),
        ("dance", "dance"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(cli, sets, tmp_path, monkeypatch, command, named):
    monkeypatch.chdir(tmp_path)
    said = cli(*command.replace("GRAPH", sets.url).split(), status=2)
    assert named in said and said.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "flags.toml",
            'max-steps = 9\nhidden = 8\nsplit = [0.5, 0.25, 0.25]\nfill = ["attributes"]',
        ),
        ("flags.yaml", "max_steps: 9\nhidden: 8\nsplit: [0.5, 0.25, 0.25]\nfill: attributes"),
        (
            "flags.json",
            '\ufeff{"max_steps": 9, "hidden": 8, "split": "0.5,0.25,0.25", "walks": null, '
            '"fill": ["attributes"]}',
        ),
    ],
)
def test_a_config_file_gives_flags_and_the_command_line_wins(cli, sets, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    cli("train", sets.url, "--config", tmp_path / name, "--out", tmp_path / "run", "--max-steps=2")
    config = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert [config[k] for k in ("max_steps", "hidden", "split", "fill")] == [
        2,
        8,
        "0.5,0.25,0.25",
        ["attributes"],
    ]
