"""The one way in which a result reaches the user's folder: lock, stage, check, commit.

A result has a hidden workspace, which holds its lock and a staging folder while a command runs.
The caller lists the files that graphfill wrote earlier as `replaceable`. No other is touched.
"""

from __future__ import annotations

import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from graphfill.errors import GraphfillError, InputError
from graphfill.runtime.files import journal
from graphfill.runtime.files.collisions import check_spared
from graphfill.runtime.files.journal import Journal, signature
from graphfill.runtime.files.location import RESERVED, Location
from graphfill.runtime.files.locks import Lock, lock_in
from graphfill.runtime.files.moves import exchange, inherit_access
from graphfill.runtime.termination import deferring_sigterm, stopping_on_sigterm

log = logging.getLogger("graphfill")
# Written once in a staging folder, and removed by whoever takes the lock over. A command that was
# paused past its lease thus learns of that, even if its successor has come and gone.
FENCE = ".fence"
SCRATCH = f"{RESERVED}-scratch-"


class Busy(InputError):
    """Another command holds the lock."""


class Publication:
    """The right to write one result. Its files are staged under the names that they are to have
    in `folder`."""

    def __init__(self, workspace: Location, lock: Lock, inputs: Sequence[Location]) -> None:
        self.folder = workspace.parent
        self.staging = workspace / f"staging-{uuid.uuid4().hex}"
        self._lock, self._inputs = lock, inputs
        self._reserved: list[str] = []

    def check(self, names: Sequence[str], replaceable: Sequence[Location]) -> None:
        """Refuse if a name is taken by a file that may not be replaced, or by an input."""
        check_spared(replaceable, self._inputs)
        for file in (self.folder / name for name in names):
            taken = file.children() if file.is_folder() else [file] * file.exists()
            if file.is_link or any(found not in replaceable for found in taken):
                raise InputError(
                    f"{file} is in the way, and graphfill cannot tell that it wrote it. "
                    "Move it away, or write elsewhere."
                )

    def reserve(self, name: str) -> Location:
        """A new folder that is written in place, since a bucket would have to copy it there. Its
        name must be unique, and nothing may refer to it yet. It is removed unless committed."""
        self._reserved.append(name)
        Journal(reserved=self._reserved).write(self.staging)
        (folder := self.folder / name).make_folder()
        return folder

    def commit(
        self,
        names: Sequence[str],
        replaceable: Sequence[Location],
        retracted: Sequence[Location] = (),
    ) -> None:
        """Put the staged files in place, in this order, and remove the other `replaceable` ones.
        Those that are `retracted` are removed before any is put, and the rest afterwards."""
        self.check(names, replaceable)
        for name in names:
            inherit_access(self.staging / name, self.folder / name)
        entry = Journal(
            new={name: signature(self.staging / name) for name in names},
            old={self._name(file): signature(file) for file in replaceable},
            retracted=[self._name(file) for file in retracted],
        )
        with deferring_sigterm():
            self._check_lock()
            # From here on, only the journal that is on disk can tell whether they are to stay.
            self._reserved = []
            entry.write(self.staging)
            self._check_lock()
            if not _replay(self.staging):
                raise GraphfillError(f"{self.folder} was changed meanwhile. Repeat the command.")

    def commit_whole(
        self, name: str, files: Sequence[str], replaceable: Sequence[Location]
    ) -> None:
        """Replace a file or folder by one that other programs read, which know of no journal.

        Where the two cannot be exchanged at once, all the old files go before any new one comes.
        """
        self.check([name], replaceable)
        inherit_access(self.staging / name, self.folder / name)
        if not exchange(self.staging / name, self.folder / name):
            self.commit(files, replaceable, retracted=replaceable)

    def discard(self) -> None:
        """Remove what was not committed."""
        for name in self._reserved:
            (self.folder / name).remove()
        if self._lock.is_held() or not Journal.read(self.staging).new:
            _finish_or_discard(self.staging)

    def _name(self, file: Location) -> str:
        return file.path.removeprefix(f"{self.folder.path}/")

    def _check_lock(self) -> None:
        if not (self._lock.is_held() and (self.staging / FENCE).exists()):
            raise GraphfillError(
                f"Another command took over {self.folder} while this one was out of touch."
            )


def workspace_of(folder: Location) -> Location:
    return folder / RESERVED


def publishing_in(
    folder: Location, inputs: Sequence[Location] = ()
) -> AbstractContextManager[Publication]:
    """For a result that is some of a folder's files, such as a graph or a run."""
    return _publishing(workspace_of(folder), folder, inputs)


def publishing_at(
    target: Location, inputs: Sequence[Location] = ()
) -> AbstractContextManager[Publication]:
    """For a result that is all of `target`, which must be resolved, such as a table."""
    key = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return _publishing(target.parent / f"{RESERVED}-{key}", target, inputs)


def recover(folder: Location) -> None:
    """Finish or undo what a killed command left, without publishing anything new."""
    _recover(workspace_of(folder))


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Location]:
    """A private temporary folder. If its process is killed, the next call removes it."""
    location = Location.of(parent).resolved()
    for child in location.children():
        if child.name.startswith(SCRATCH):
            _recover(child)
    with _publishing(location / f"{SCRATCH}{uuid.uuid4().hex}", location, ()) as publication:
        os.chmod(publication.staging.path, 0o700)
        yield publication.staging


@contextmanager
def _publishing(
    workspace: Location, result: Location, inputs: Sequence[Location]
) -> Iterator[Publication]:
    lock = lock_in(workspace)
    with stopping_on_sigterm(), ExitStack() as stack:
        if workspace.is_local:
            workspace.parent.resolved().check_writable()
            for folder in [*_missing_parents(workspace), workspace]:
                stack.callback(_clean_up, folder.remove_if_empty)
            workspace.parent.resolved().make_folder()
        try:
            if not lock.acquire():
                raise Busy(f"Another command is writing {result}. Wait for it, or write elsewhere.")
        except FileNotFoundError:
            raise InputError(f"Cannot write to {result}: there is no such bucket.") from None
        stack.callback(_clean_up, lock.release)
        for staging in journal.stagings(workspace):
            _finish_or_discard(staging)
        publication = Publication(workspace, lock, inputs)
        stack.callback(_clean_up, publication.discard)
        (publication.staging / FENCE).write_bytes(b"")
        if result.is_local and result.exists() and not os.stat(result.path).st_mode & 0o077:
            os.chmod(publication.staging.path, 0o700)  # as private as what it will replace
        yield publication


def _recover(workspace: Location) -> None:
    if workspace.exists():
        # Its writer may be alive, or the folder read-only.
        with suppress(InputError, PermissionError), _publishing(workspace, workspace.parent, ()):
            pass


def _replay(staging: Location) -> bool:
    replayed = Journal.read(staging).replay(staging, staging.parent.parent)
    (staging / journal.FILE_NAME).remove_file()
    return replayed


def _finish_or_discard(staging: Location) -> None:
    """Finish what was committed in a staging folder, and remove the rest."""
    (staging / FENCE).remove_file()
    _replay(staging)
    staging.remove()


def _clean_up(action: Callable[[], None]) -> None:
    """A failure here must not hide the one that led here."""
    with deferring_sigterm():
        try:
            action()
        except (GraphfillError, OSError) as error:
            log.warning(f"Could not clean up, which the next command will do: {error}")


def _missing_parents(location: Location) -> list[Location]:
    """Outermost first."""
    parent = location.parent
    return [] if parent.exists() else [*_missing_parents(parent), parent]
