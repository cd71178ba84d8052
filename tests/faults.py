"""Commands in processes of their own, which meet a fault at their n-th change to the storage.

One process imports and compiles, and then forks a child for each command.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

from tests.servers import started, wait_for

CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir"}
S3_CHANGES = {"put_object", "copy_object", "delete_object", "delete_objects"}


@dataclass
class Child:
    pid: int
    log: Path

    def resolve(self):
        """Waits until it has ended or is paused."""
        wait_for(lambda: self._state() in (None, psutil.STATUS_STOPPED))

    def finish(self):
        """Its exit status, or None if it was killed."""
        self.resolve()
        if self._state():
            os.kill(self.pid, signal.SIGCONT)
            wait_for(lambda: self._state() is None)
        status = self.log.with_suffix(".status")
        return int(status.read_text()) if status.exists() else None

    def said(self):
        return self.log.read_text()

    def _state(self):
        try:
            return psutil.Process(self.pid).status()
        except psutil.NoSuchProcess:
            return None


@contextmanager
def forking(folder):
    """Yields `start(command, fault=None, at=0, after="")`. A fault is a signal's name, or "full".
    Changes are counted from the first to a path that holds `after`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    numbers = count()
    with started(
        [sys.executable, "-m", "tests.faults"], cwd=Path(__file__).parents[1], **pipes
    ) as parent:

        def start(command, fault=None, at=0, after=""):
            log = folder / f"{next(numbers)}.log"
            order = [list(map(str, command)), fault, at, after, str(log), dict(os.environ)]
            print(json.dumps(order), file=parent.stdin)
            return Child(int(parent.stdout.readline()), log)

        yield start


def _arm(fault, at, after):
    import s3fs
    from botocore.exceptions import ClientError

    seen = []

    def change(path):
        """Whether the storage is full by now."""
        if seen or after in path:
            seen.append(path)
        if len(seen) == at + 1 and fault == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))  # which a message still fits
        elif len(seen) == at + 1:
            os.kill(os.getpid(), getattr(signal, fault))
        return fault == "full" and len(seen) > at

    def audit(event, arguments):
        if event in CHANGES:
            change(str(arguments[event == "os.rename"]))

    call = s3fs.S3FileSystem._call_s3

    async def call_s3(fs, method, *arguments, **options):
        if method in S3_CHANGES and change(options.get("Key", "")) and "delete" not in method:
            reply = {"Error": {"Code": "XMinioStorageFull"}}
            raise ClientError(reply | {"ResponseMetadata": {"HTTPStatusCode": 507}}, method)
        return await call(fs, method, *arguments, **options)

    s3fs.S3FileSystem._call_s3 = call_s3
    sys.addaudithook(audit)


def _run(command):
    from graphfill import GraphfillError
    from graphfill.launch.cli import run_command
    from graphfill.runtime.files.location import Location
    from tests.results import write_parts

    if command[0] != "parts":
        return run_command(command)
    try:
        write_parts(Location.of(command[1]), command[2].split(","), "--overwrite" in command)
    except (GraphfillError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _serve():
    import botocore.session
    import s3fs  # noqa: F401

    from graphfill.runtime.files.location import Location
    from tests.results import BASELINE, generate, put_shop

    answers, sys.stdout = sys.stdout, open(os.devnull, "w")  # noqa: SIM115
    with tempfile.TemporaryDirectory() as folder:
        _run(list(map(str, generate(f"{folder}/g"))))
        _run(["partition", f"{folder}/g", "--parts", "2"])
        _run(["train", f"{folder}/g", "--out", f"{folder}/r", *BASELINE])
        _run(["predict", f"{folder}/r", "--out", f"{folder}/p.csv"])
        tables = map(str, put_shop(Location.of(folder)))
        _run(["fill", *tables, "--out", f"{folder}/f.csv", *BASELINE])
    # Each new session would read S3's description again, which takes longer than a command.
    loader = botocore.session.get_session().get_component("data_loader")
    loader.load_service_model("s3", "service-2")
    loader.load_service_model("s3", "endpoint-rule-set-1")
    loader.load_data("endpoints")
    botocore.session.create_loader = lambda *_: loader
    if locks := sys.modules.get("graphfill.runtime.files.locks"):
        locks.PATIENCE_SECONDS, locks.RENEW_SECONDS, locks.LEASE_SECONDS = 0.05, 0.2, 1
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no child lingers as a zombie
    for line in sys.stdin:
        command, fault, at, after, log, environment = json.loads(line)
        if child := os.fork():
            print(child, file=answers, flush=True)
            continue
        os.environ.update(environment)
        sys.stderr = open(log, "w", buffering=1)  # noqa: SIM115
        try:
            if fault:
                _arm(fault, at, after)
            Path(log).with_suffix(".status").write_text(str(_run(command)))
        except BaseException:
            traceback.print_exc()
        os._exit(0)


if __name__ == "__main__":
    _serve()
