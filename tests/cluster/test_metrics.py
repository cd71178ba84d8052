"""A real Prometheus scrapes a run and checks the alerts, and the cost model is fitted."""

import json
import subprocess
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import graphfill
from graphfill import Graph
from graphfill.training import scaling
from tests.servers import free_port, needs, started, wait_for

ROOT = Path(__file__).parents[2]


def get(url):
    with urllib.request.urlopen(url) as reply:
        return reply.read()


@pytest.mark.cluster
def test_prometheus_sees_a_two_worker_run(cluster, tmp_path):
    graph = Graph.generate(2000, 8000, 16, parts=2)
    own = free_port()
    port = 9400
    targets = [{"targets": [f"127.0.0.1:{port + rank}" for rank in (0, 1)]}]
    config = {
        "global": {"scrape_interval": "500ms"},
        "scrape_configs": [{"job_name": "run", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [
        needs("prometheus"),
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
    ]

    def query(expression, **more):
        asked = urllib.parse.urlencode({"query": expression, **more})
        return json.loads(get(f"http://127.0.0.1:{own}/api/v1/query?{asked}"))["data"]["result"]

    with (
        started([*command, f"--web.listen-address=127.0.0.1:{own}"]),
        ThreadPoolExecutor(1) as pool,
    ):
        wait_for(lambda: query("up"))
        settings = {
            "task": "classify",
            "max_steps": 157,
            "patience": 0,
            "memory": "20kB",
            "device": "cpu",
        }
        running = pool.submit(
            graphfill.train, graph, out=tmp_path / "run", workers=2, metrics_port=port, **settings
        )
        wait_for(
            lambda: running.done() or len(query("rate(graphfill_seeds_total[9s]) > 0")) == 2, 600
        )
        subprocess.run(
            [needs("promtool"), "check", "metrics"],
            input=get(f"http://127.0.0.1:{port}"),
            check=True,
        )
        for panel in json.loads((ROOT / "k8s/monitoring/dashboard.json").read_text())["panels"]:
            expression = (
                panel["targets"][0]["expr"].replace("$job", "run").replace("$__rate_interval", "9s")
            )
            assert query(expression)[0]["value"][1] != "NaN", expression

        metrics = running.result().metrics
        total = "sum(max_over_time(graphfill_seeds_total[9m]))"
        wait_for(lambda: query(total)[0]["value"][1] == str(metrics["seeds"]), 20)
        assert metrics["seeds"] == 12 * 1600 + 128  # 12 epochs of 13 steps, and one more
        assert not query("resets(graphfill_seeds_total[9m]) > 0")
        assert query(
            'max_over_time(graphfill_feature_bytes_total{role="actor", tier="local"}[9m]) > 0'
        )

    (series,) = tmp_path.glob("run/series/*.om")
    subprocess.run(
        [needs("promtool"), "tsdb", "create-blocks-from", "openmetrics", series, tmp_path / "kept"],
        check=True,
    )
    last = {
        line.split()[0]: float(line.split()[1])
        for line in series.read_text().splitlines()
        if line.startswith("graphfill_seeds_total")
    }
    assert sum(last.values()) == metrics["seeds"]


def test_the_alerts_fire_when_they_should():
    subprocess.run(
        [needs("promtool"), "test", "rules", Path(__file__).with_name("alerts.yaml")], check=True
    )


@pytest.mark.parametrize("weak", [False, True])
def test_the_cost_model_recovers_the_costs_that_made_the_runs(weak):
    def run(workers):
        batch = 512 * (workers if weak else 1)
        seconds = 1e-4 * batch / workers + 0.01 * (workers - 1) / workers + 0.001 * (workers - 1)
        return {
            "workers": workers,
            "batch_size": batch,
            "seeds_per_s": batch / seconds,
            "stage_seconds_per_step": {},
        }

    last = scaling.project(scaling.summarize([run(n) for n in (1, 2, 4)]), weak)["rows"][-1]
    assert (last["workers"], last["seeds_per_s"]) == (64, pytest.approx(run(64)["seeds_per_s"]))
