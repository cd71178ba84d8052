"""Real servers on loopback, and a proxy that makes one misbehave."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import fsspec
import pytest


def needs(program):
    """Its path. Without it the test is skipped, except in CI."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"needs {program}")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as handle:
        return handle.getsockname()[1]


def wait_for(condition, seconds=90):
    """The condition's first true result. Failing to connect counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := condition():
                return found
        except OSError:
            pass
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


@contextmanager
def started(command, **options):
    """A process in a group of its own, which ends with the block."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*map(str, command)], start_new_session=True, **quiet | options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def s3_environment(**changes):
    """fsspec keeps a client for as long as its arguments are the same, so drop it both times."""
    clear = fsspec.get_filesystem_class("s3").clear_instance_cache
    with patch.dict(os.environ, changes):
        clear()
        yield
    clear()


class MinIO:
    def __init__(self, program, data, host="127.0.0.1"):
        self.host = host
        self.program = program
        self.data = data
        self.port = free_port()
        self.process = None

    def start(self):
        environment = {
            "MINIO_ROOT_USER": "dummykey",
            "MINIO_ROOT_PASSWORD": "dummysecret",
            **dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off"),
            "HOME": str(self.data / ".home"),
        }
        command = [self.program, "server", self.data / "objects", "--quiet"]
        self.process = subprocess.Popen(
            [*command, "--address", f"{self.host}:{self.port}"],
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: socket.create_connection((self.host, self.port)).close() is None)

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def running(self):
        self.start()
        try:
            with s3_environment(
                AWS_ACCESS_KEY_ID="dummykey",
                AWS_SECRET_ACCESS_KEY="dummysecret",
                AWS_ENDPOINT_URL=f"http://{self.host}:{self.port}",
                AWS_EC2_METADATA_DISABLED="true",
            ):
                fsspec.filesystem("s3").mkdir("tests")
                yield
        finally:
            self.stop()

    def folder(self):
        return f"s3://tests/{uuid.uuid4().hex[:8]}"


@contextmanager
def azurite(data):
    """Azure's own emulator, with an account `tests` that has a container `tests`."""
    port, key = free_port(), "ZHVtbXlrZXk="
    command = [needs("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port]
    command += ["--location", data, "--silent", "--skipApiVersionCheck", "--disableTelemetry"]
    connection = (
        f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={key};"
        f"BlobEndpoint=http://127.0.0.1:{port}/tests;"
    )
    with (
        started(command, env=os.environ | {"AZURITE_ACCOUNTS": f"tests:{key}"}),
        patch.dict(os.environ, AZURE_STORAGE_CONNECTION_STRING=connection),
    ):
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
        fsspec.filesystem("az").mkdir("tests")
        yield
    fsspec.get_filesystem_class("az").clear_instance_cache()


class Proxy(ThreadingHTTPServer):
    """Passes reads on to MinIO and counts them. `harm(status, body)` may change the reply to a read
    of attribute values."""

    request_queue_size = 64

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = minio.port
        self.reads = Counter()
        self.delay = 0
        self.harm = lambda *reply: reply

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        with self, s3_environment(AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.server_port}"):
            try:
                yield self
            finally:
                self.shutdown()


@contextmanager
def delayed(minio, seconds):
    """Each request waits so long before it reaches MinIO."""
    if not seconds:
        yield
        return
    with Proxy(minio).running() as proxy:
        proxy.delay = seconds
        yield


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(self.server.delay)
        connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
        connection.request(self.command, self.path, headers=self.headers)
        reply = connection.getresponse()
        status, body, headers = reply.status, reply.read(), dict(reply.getheaders())
        connection.close()
        if self.command == "GET" and self.path.endswith(".values"):
            self.server.reads[self.path, self.headers["Range"]] += 1
            status, body = self.server.harm(status, body)
            headers["Content-Length"] = len(body)
        self.send_response_only(status)
        for header in (headers | {"Connection": "close"}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET
