"""Azure's emulator, and the failures that trying again cannot mend."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from graphfill import InputError, Run
from graphfill.runtime.files import location
from graphfill.runtime.files.location import Location
from tests.results import BASELINE, contents, generate, litter, put, put_shop, write_parts
from tests.servers import azurite


@pytest.fixture(autouse=True)
def _brief_retries(monkeypatch):
    monkeypatch.setattr(location, "RETRY_SECONDS", 1)


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    pytest.importorskip("adlfs")
    with azurite(tmp_path_factory.mktemp("azurite")):
        yield


def test_every_result_in_azure(azure, cli):
    folder = Location.of("az://tests/shop")
    tables = put_shop(folder)
    put(folder / "out/a.parquet", b"mine")
    for flags in ([], ["--overwrite"]):
        cli("import", folder / "graph", *tables, *flags)
        cli("train", folder / "graph", "--out", folder / "run[1]", *BASELINE, *flags)
        cli("predict", folder / "run[1]", "--out", folder / "out/*.parquet", *flags)
    write_parts(folder / "out/*.parquet", "ab", overwrite=True)
    assert len(contents(folder / "out")) == 4 and not litter(folder)
    assert len((folder / "graph").children()) == 2


@pytest.mark.parametrize(
    "host", ["tests.dfs.core.windows.net", "tests.blob.core.windows.net", "tests"]
)
def test_a_url_keeps_its_account(azure, host):
    again = Location.of(str(Location.of(f"abfs://tests@{host}/a") / "b"))
    assert (again.fs.account_name, again.path) == ("tests", "tests/a/b")


def test_a_run_finds_its_graph_by_the_account(azure, cli, tmp_path):
    cli(*generate(url := "abfs://tests@tests.dfs.core.windows.net/graph"))
    cli("train", url, "--out", tmp_path, *BASELINE)
    assert Run.open(tmp_path).record.graph.url == url


def test_a_missing_container_is_not_tried_again(azure, cli, caplog):
    assert "no such bucket" in cli(*generate("az://slip/graph"), status=2)
    cli(*generate("az://Not_A_Name/graph"), status=2)
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize("name", ["no spaces", "ab", "Not_A_Name"])
def test_a_bad_bucket_name_is_not_tried_again(minio, cli, caplog, name):
    for command in (generate(f"s3://{name}/graph"), ["info", f"s3://{name}/graph"]):
        assert name in cli(*command, status=2)
    assert "Trying again" not in caplog.text


def test_a_bug_is_not_tried_again(bucket):
    with pytest.raises(KeyError):
        Location.of(bucket).retrying(lambda: {}["slip"])


class Unauthorized(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"error": {"code": 401, "message": "Anonymous caller"}}).encode()
        self.send_response_only(401)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


def test_googles_401_is_a_denial():
    pytest.importorskip("gcsfs")
    with HTTPServer(("127.0.0.1", 0), Unauthorized) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        from gcsfs.core import GCSFileSystem  # the plain client: it makes no gRPC calls

        fs = GCSFileSystem(token="anon", project="tests", endpoint_url=endpoint)
        try:
            with pytest.raises(InputError, match="denied"):
                Location(fs, "tests/graph").exists()
        finally:
            server.shutdown()
