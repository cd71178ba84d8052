"""Running a command as a Ray job."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from graphfill.errors import GraphfillError, InputError
from graphfill.runtime.environment import environment

log = logging.getLogger("graphfill")
OUTAGE_SECONDS = 120  # how long the cluster may be out of reach while a job is followed


def submit(
    address: str, command: Sequence[str], modules: Sequence[str], on_line: Callable[[str], None]
) -> int:
    """Run `python command`, pass each line of its log to `on_line`, and return its exit status.

    graphfill and the user's modules are sent along, and no other file or variable.
    """
    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"--address takes the dashboard's URL, such as http://HOST:8265, not {address!r}."
        )
    sources = [Path(__file__).parents[1], *map(_source_of, modules)]
    # Ray prefers these variables to the address that its client is given.
    addresses = dict.fromkeys(["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"], address)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    logging.getLogger("ray").setLevel(logging.ERROR)
    try:
        with environment(addresses), tempfile.TemporaryDirectory() as folder:
            for source in sources:
                _copy(source, Path(folder, source.name))
            client = JobSubmissionClient(address)
            entrypoint = shlex.join(["python", *command])
            job = client.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": folder})
    except AuthenticationError:
        raise InputError(
            f"{address} refuses the token. Set RAY_AUTH_TOKEN to the cluster's."
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise GraphfillError(f"Cannot submit to {address}: {error}") from None

    log.info(f"Submitted {job}. If you interrupt this, it goes on; `ray job stop {job}` ends it.")
    return _follow(client, job, on_line)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        skipped = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(source, target, ignore=skipped, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _source_of(module: str) -> Path:
    """The file or package that holds a module, found without running it."""
    found = PathFinder.find_spec(module.partition(".")[0], [os.getcwd(), *sys.path])
    if found is None:
        raise InputError(f"There is no module {module!r} here to send.")
    return Path(next(iter(found.submodule_search_locations or []), str(found.origin)))


def _follow(client: JobSubmissionClient, job: str, on_line: Callable[[str], None]) -> int:
    lines_seen, reached_at = 0, time.monotonic()
    while True:
        try:
            info = client.get_job_info(job)
            *lines, rest = client.get_job_logs(job).split("\n")
        except (OSError, RuntimeError) as error:
            if time.monotonic() - reached_at > OUTAGE_SECONDS:
                raise GraphfillError(f"Lost sight of {job}, which may still run: {error}") from None
        else:
            ended, reached_at = info.status.is_terminal(), time.monotonic()
            for line in (lines + [rest] * bool(ended and rest))[lines_seen:]:
                on_line(line)
            lines_seen = len(lines)
            if ended and (info.status == "SUCCEEDED" or (info.driver_exit_code or 0) > 0):
                return info.driver_exit_code or 0
            if ended:
                raise GraphfillError(f"{job} ended as {info.status}. {info.message}")
        time.sleep(1)
