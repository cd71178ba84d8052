"""Escape codes in users' text are shown, and never reach the terminal to be obeyed."""

import json
import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphfill import Graph, InputError
from graphfill.launch import cli as commands
from graphfill.launch.job_log import MARK, print_line

CODES = "\x1b]0;title\x07\x9b2J\r\u202e"
SPELLED = r"\x1b]0;title\x07\x9b2J\r\u202e"


def is_plain(text):
    return text.replace("\n", "").isprintable()


@pytest.fixture(scope="module")
def graph():
    ids = [f"{CODES}{node}" for node in range(40)]
    colours = [None, *[f"red{CODES}", "green", "blue"] * 13]
    nodes = pa.table({"id": ids, f"colour{CODES}\n": colours, f"label{CODES}": ["a", "b"] * 20})
    edges = pa.table({"source": ids[1:], "target": ids[:-1]})
    return Graph.from_tables(edges, nodes, label=f"label{CODES}")


def test_tables_spell_codes_out_and_stay_aligned(cli, graph):
    said = cli("info", graph.url)
    header, row = said.splitlines()[-2:]
    assert is_plain(said) and f"Label: label{SPELLED}," in said
    assert row.startswith(rf"colour{SPELLED}\n ") and len(row) == len(header)


def test_json_and_files_keep_the_text(cli, graph, tmp_path):
    said = cli("info", graph.url, "--json")
    assert json.loads(said)["columns"][0]["name"] == f"colour{CODES}\n"
    run, out = tmp_path / "run", tmp_path / f"{CODES}.parquet"
    said += cli("train", graph.url, "--out", run, "--model", "popular")
    said += cli("predict", run, "--out", out)
    assert is_plain(said) and f"{SPELLED}.parquet" in said
    with out.open("rb") as file:
        assert pq.read_table(file)["id"][0].as_py() == f"{CODES}0"


def test_errors_spell_codes_out(cli, tmp_path):
    assert SPELLED in cli("info", tmp_path / CODES, status=2)
    assert is_plain(cli("info", "graph", f"--{CODES}", status=2))
    with pytest.raises(InputError) as raised:
        Graph.open(tmp_path / CODES)
    assert SPELLED in str(raised.value)


def test_so_does_the_traceback_of_a_bug(monkeypatch, capsys):
    def fail(arguments):
        raise RuntimeError(CODES)

    monkeypatch.setattr(commands, "run_command", fail)
    monkeypatch.setattr(logging.getLogger("graphfill"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("graphfill"), "setLevel", lambda level: None)
    with pytest.raises(SystemExit, match="1"):
        commands.main()
    assert capsys.readouterr().err.endswith(f"RuntimeError: {SPELLED}\n")


def test_notices_spell_codes_out_for_any_handler(caplog):
    logging.getLogger("graphfill").warning("%s is 100%% blank: 価格, café", CODES)
    assert caplog.messages == [f"{SPELLED} is 100% blank: 価格, café"]


def test_a_jobs_log_loses_rays_colours_and_spells_out_the_rest(capsys):
    print_line(f"\x1b[36m(Worker pid=7)\x1b[0m {CODES}")
    print_line(f"{MARK}{CODES}")
    assert capsys.readouterr() == (f"{SPELLED}\n", f"(Worker pid=7) {SPELLED}\n")
