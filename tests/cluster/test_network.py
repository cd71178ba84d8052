import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.csv
import pytest

from tests.network import attempts_to_leave, enter_namespace


def in_a_new_namespace(action, loopback=True):
    """The action's result, and how often it tried to reach an address with no route."""

    def run():
        if not enter_namespace(loopback):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Linux and root")
        return action(), attempts_to_leave()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_the_counter_sees_an_attempt():
    def knock():
        with socket.socket(type=socket.SOCK_DGRAM) as handle:
            return handle.connect_ex(("127.0.0.1", 9))

    assert in_a_new_namespace(knock, loopback=False)[1] > 0


@pytest.mark.cluster
def test_the_demo_on_two_workers_stays_on_loopback_and_out_of_home(tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
    command = [sys.executable, "-m", "graphfill", "demo", "--out", tmp_path / "demo"]
    said, attempts = in_a_new_namespace(
        lambda: subprocess.check_output(command, env=environment | {"HOME": str(home)}, text=True)
    )
    assert attempts == 0
    assert not list(home.iterdir())
    recall = {line.split()[0]: float(line.split()[1]) for line in said.splitlines()[2:6]}
    assert max(recall, key=recall.get) == "sat"
    assert len(pyarrow.csv.read_csv(tmp_path / "demo/predictions.csv")) == 1333 * 10
