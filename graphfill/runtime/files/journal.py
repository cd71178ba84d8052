"""A redo journal, which makes a change to several files all or nothing.

Writing it is the commit. If its writer is killed after that, the next command replays it, and until
then `read_committed` looks through it.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from graphfill.errors import GraphfillError
from graphfill.runtime.files.location import STAGING, Location
from graphfill.runtime.files.moves import put

FILE_NAME = ".journal"
SIGNED_BYTES = 256 << 10
READ_ATTEMPTS = 20


def signature(file: Location) -> str | None:
    """Tells files apart without reading all of a large one: the size, and a hash of the end, where
    Parquet keeps its statistics. None if there is no such file."""
    details = file.details()
    if not details or details["type"] == "directory":
        return None
    size = details["size"]
    tail = file.read_range(max(0, size - SIGNED_BYTES), size) if size else b""
    return f"{size}-{hashlib.sha256(tail).hexdigest()[:32]}"


@dataclass(frozen=True)
class Journal:
    """Names are relative to the result's folder, and the same under the staging folder."""

    reserved: list[str] = field(default_factory=list)  # written in place, and not yet committed
    new: dict[str, str | None] = field(default_factory=dict)  # signatures, in the order to put
    old: dict[str, str | None] = field(default_factory=dict)  # of the files to replace or remove
    retracted: list[str] = field(default_factory=list)  # old ones to remove before any is put

    def write(self, staging: Location) -> None:
        (staging / FILE_NAME).write_json(asdict(self))

    @classmethod
    def read(cls, staging: Location) -> Journal:
        content = (staging / FILE_NAME).read_if_there()
        return cls(**json.loads(content)) if content else cls()

    def replay(self, staging: Location, folder: Location) -> bool:
        """Carry it out, or what is left of it. A file that has changed since is never touched:
        if it is in the way of a new one, nothing is done, and the result is False."""
        pending = [name for name in self.new if (staging / name).exists()]
        for name, new in self.new.items():
            expected = (new, self.old.get(name), None) if name in pending else (new,)
            if signature(folder / name) not in expected:
                return False
        done = self.new.keys() - pending
        for name in self.retracted:
            if name not in done:
                self._remove(folder, name)
        for name in pending:
            put(staging / name, folder / name)
        for name in self.old:
            if name not in self.new:
                self._remove(folder, name)
        for name in self.reserved:
            (folder / name).remove()
        return True

    def _remove(self, folder: Location, name: str) -> None:
        file = folder / name
        if (found := signature(file)) and found == self.old[name]:
            file.remove_file()
        if file.parent != folder:
            file.parent.remove_if_empty()


def stagings(workspace: Location) -> list[Location]:
    return [
        child
        for child in workspace.children()
        if STAGING.fullmatch(f"/{workspace.name}/{child.name}")
    ]


def read_committed(workspace: Location, names: Sequence[str]) -> dict[str, bytes]:
    """The named files that exist, all as of one commit, even while another is under way.

    The last name must be that of the file which each commit puts last.
    """

    def committed() -> list[Location]:
        return [staging for staging in stagings(workspace) if Journal.read(staging).new]

    def read(name: str, overlays: list[Location]) -> bytes | None:
        copies = ((folder / name).read_if_there() for folder in (*overlays, workspace.parent))
        return next((content for content in copies if content is not None), None)

    for _ in range(READ_ATTEMPTS):
        overlays = committed()
        found = {name: read(name, overlays) for name in reversed(names)}
        if committed() == overlays and read(names[-1], overlays) == found[names[-1]]:
            return {name: content for name, content in found.items() if content is not None}
    raise GraphfillError(f"{workspace.parent} keeps changing while it is read. Try again.")
