"""A Delta table: the Parquet files that its log holds live."""

from __future__ import annotations

import tempfile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from graphfill.errors import InputError
from graphfill.io.tables.folders import DELTA_LOG, File
from graphfill.runtime.files.location import Location

# The features that leave the rows in the Parquet files as they are. Any other is refused.
HARMLESS = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


def is_delta(location: Location) -> bool:
    return location.is_folder() and (location / DELTA_LOG).is_folder()


def delta_files(table: Location) -> list[File]:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    def refusal(cause: object) -> InputError:
        return InputError(
            f"Cannot read the Delta table {table}: {cause}. Export it as plain Parquet."
        )

    with tempfile.TemporaryDirectory() as folder:
        try:
            delta = DeltaTable(_with_local_log(table, Path(folder)))
            protocol, schema = delta.protocol(), pa.schema(delta.schema().to_arrow())
            features = set(protocol.reader_features or []) - HARMLESS
            if delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
                features.add("columnMapping")
            if features:
                raise refusal(f"it uses {' and '.join(sorted(features))}")
            live = pa.table(delta.get_add_actions(flatten=True)).sort_by("path")
        except DeltaError as error:
            raise refusal(str(error).partition("\n")[0]) from None
    if not len(live):
        raise InputError(f"The Delta table {table} is empty.")
    files = []
    for row in live.to_pylist():
        if ":/" in row["path"] or row["path"].startswith("/"):
            raise refusal("it is a shallow clone, whose files lie elsewhere")
        # A file lacks the partition columns, and any that were added after it was written.
        constants = {f.name: pa.scalar(row.get(f"partition.{f.name}"), f.type) for f in schema}
        files.append(File(table / unquote(row["path"]), row["size_bytes"], constants))
    return files


def _with_local_log(table: Location, folder: Path) -> Path:
    """The folder, with a copy of the log. In a bucket, deltalake would use a client of its own."""
    log = table / DELTA_LOG
    for path, details in log.retrying(lambda: log.fs.find(log.path, detail=True)).items():
        if details["size"]:
            copy = folder / DELTA_LOG / path.removeprefix(f"{log.path}/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(Location(log.fs, path).read_bytes())
    return folder
