"""The folder of a scaling experiment. docs/production.md describes the files."""

from __future__ import annotations

import zlib
from contextlib import suppress
from typing import Any

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location, json_bytes
from graphfill.runtime.files.publish import Publication
from graphfill.training import scaling
from graphfill.training.scaling import Row

RUNS = "runs.json"
RESULTS = ("projection.json", "scale.md", "scale.png", "scale.json")


class Experiment:
    """Each run is saved as it ends. An earlier experiment's results stay until `conclude`."""

    def __init__(self, publication: Publication, inputs: dict[str, Any], overwrite: bool) -> None:
        self._publication, self._inputs = publication, inputs
        folder = publication.folder
        publication.check([RUNS, *RESULTS], _written_files(folder))
        earlier = None if overwrite else _read_runs(folder)
        if earlier and earlier["inputs"] != inputs:
            raise InputError(f"{folder} holds another experiment. Use a new --out, or --overwrite.")
        self.runs: list[Row] = earlier["runs"] if earlier else []

    def add(self, run: Row) -> None:
        self.runs.append(run)
        self._commit({})

    def conclude(self, measured: list[Row]) -> None:
        self._commit(render(measured, self._inputs["mode"]))

    def _commit(self, results: dict[str, bytes]) -> None:
        publication = self._publication
        written = _written_files(publication.folder)
        kept = [file for file in written if file.name != RUNS and not results]
        contents = {file.name: file.read_bytes() for file in kept} | results
        checksums = {name: zlib.crc32(content) for name, content in contents.items()}
        fields = {"inputs": self._inputs, "runs": self.runs, "checksums": checksums}
        files = results | {RUNS: json_bytes(fields)}
        for name, content in files.items():
            (publication.staging / name).write_bytes(content)
        publication.commit(list(files), [file for file in written if file not in kept])


def render(measured: list[Row], mode: str) -> dict[str, bytes]:
    """The content of each of `RESULTS`."""
    projected = scaling.project(measured, weak=mode == "weak")
    table = scaling.table(measured, projected["rows"]).encode()
    plot = scaling.plot(measured, projected["rows"], mode)
    return dict(zip(RESULTS, (json_bytes(projected), table, plot, json_bytes(measured))))


def _read_runs(folder: Location) -> dict[str, Any] | None:
    match fields := (folder / RUNS).peek_json():
        case {"inputs": {"graph": str(), "mode": str(), "config": dict()}, "runs": list()}:
            return fields
    return None


def _written_files(folder: Location) -> list[Location]:
    """A result is ours if `runs.json` has its checksum, or if we would write the same bytes."""
    if not (fields := _read_runs(folder)):
        return []
    checksums = fields.get("checksums")
    if checksums is None:
        checksums = {}
        with suppress(TypeError, LookupError, ValueError):  # another program may have written it
            again = render((folder / "scale.json").peek_json(), fields["inputs"]["mode"])
            checksums = {name: zlib.crc32(content) for name, content in again.items()}
    contents = {name: (folder / name).read_if_there() for name in RESULTS}
    written = [
        name for name, raw in contents.items() if raw and zlib.crc32(raw) == checksums.get(name)
    ]
    return [folder / name for name in (RUNS, *written)]
