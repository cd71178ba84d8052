"""One writer at a time: a file lock on a disk, and a lease in a bucket."""

from __future__ import annotations

import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from graphfill.errors import GraphfillError
from graphfill.runtime.files.location import Location

log = logging.getLogger("graphfill")
WAIT_SECONDS = 0.5  # for a holder that is only cleaning up
RENEW_SECONDS = 2.0
LEASE_SECONDS = 30.0  # a lease that is seen unrenewed for so long has expired


class Lock(Protocol):
    def acquire(self) -> bool:
        """False if a live process holds it."""

    def is_held(self) -> bool: ...

    def release(self) -> None:
        """Release it, and remove its file."""


def lock_in(folder: Location) -> Lock:
    return DiskLock(folder) if folder.is_local else Lease(folder)


class DiskLock:
    """The system releases it when its process ends, however that happens."""

    def __init__(self, folder: Location) -> None:
        self._file = folder / ".lock"
        self._lock = FileLock(self._file.path, thread_local=False)

    def acquire(self) -> bool:
        # The last holder removes the folder as it leaves, perhaps just as we enter.
        for _ in range(10):
            try:
                with suppress(FileNotFoundError, FileExistsError), self._file.writing():
                    self._lock.acquire(WAIT_SECONDS)
                    return True
            except Timeout:
                break
        return False

    def is_held(self) -> bool:
        return self._lock.is_locked

    def release(self) -> None:
        # Unlinked while still held: filelock starts over if it finds that it locked such a file.
        self._file.remove_file()
        self._lock.release()


class Lease:
    """Each contender writes a lease under a name of its own, and then lists the folder. It holds
    the lock if no other lease is there. Listings are strongly consistent, so of two contenders at
    least one sees the other.

    As no name is used twice, an expired lease can be deleted without a conditional delete, which
    fsspec lacks. Expiry is timed by the one who waits, so no two clocks are compared.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._file = folder / f".lease-{uuid.uuid4().hex}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="graphfill-lease", daemon=True)

    def acquire(self) -> bool:
        while all(map(_wait_for_release, self._other_leases())):
            try:
                self._write()
                if not self._other_leases():
                    self._renewer.start()
                    return True
            except BaseException:
                with suppress(GraphfillError):
                    self._file.remove_file()
                raise
            self._file.remove_file()
            time.sleep(random.uniform(0, 0.2))  # both may have withdrawn
        return False

    def is_held(self) -> bool:
        return self._renewer.is_alive() and self._file.exists()

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        self._file.remove_file()

    def _other_leases(self) -> list[Location]:
        files = self._folder.children()
        return [file for file in files if file.name.startswith(".lease-") and file != self._file]

    def _write(self) -> None:
        self._file.write_json({"machine": _machine(), "pid": os.getpid(), "renewed": time.time()})

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(GraphfillError, OSError):  # only another writer ends a lease
                if not self._file.exists():
                    return
                self._write()


def _wait_for_release(lease: Location) -> bool:
    """Wait until another's lease is released or expires. False if it is renewed instead."""
    first, started, warned = lease.read_if_there(), time.monotonic(), False
    while first is not None and not _has_died(first):
        if (waited := time.monotonic() - started) > LEASE_SECONDS:
            break
        if waited > 2 * RENEW_SECONDS and not warned:
            warned = True
            log.warning(f"Waiting up to {LEASE_SECONDS:g} s for {lease} to expire.")
        time.sleep(RENEW_SECONDS / 8)
        if (latest := lease.read_if_there()) != first:
            return latest is None
    lease.remove_file()
    return True


def _has_died(lease: bytes) -> bool:
    """Whether it is that of a process on this machine which has ended."""
    try:
        holder = json.loads(lease)
        if holder["machine"] == _machine():
            os.kill(holder["pid"], 0)  # signal 0 only asks whether it exists
    except ProcessLookupError:
        return True
    except (PermissionError, ValueError, KeyError):
        pass
    return False


def _machine() -> str:
    """Identifies the PID namespace. Containers may have the same host name and not that."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{socket.gethostname()} {uuid.getnode()}"
