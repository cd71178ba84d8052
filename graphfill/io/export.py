"""Writing a table for the user: one file, or a folder of Parquet parts."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from graphfill.errors import InputError
from graphfill.io import parts
from graphfill.io.spreadsheet import SheetWriter
from graphfill.runtime.arrow import lists_as_json
from graphfill.runtime.files.collisions import check_spared
from graphfill.runtime.files.location import Location
from graphfill.runtime.files.publish import Publication, publishing_at

WRITERS = {"csv": pyarrow.csv.CSVWriter, "parquet": pq.ParquetWriter, "xlsx": SheetWriter}
GROUP_BYTES = 32 << 20
FILE_STARTS = {"csv": b'"', "xlsx": b"PK"}  # of those that we write: Arrow quotes a CSV's header


@dataclass(frozen=True)
class TableOutput:
    """A table that is being published. Without `overwrite`, the one there must be the same."""

    publication: Publication
    target: Location
    file_format: str  # one of WRITERS
    overwrite: bool

    @property
    def parts_folder(self) -> Location:
        """Where each worker writes its part."""
        name = self.target.name if self.file_format == "parquet" else f"{self.target.name}.parts"
        return self.publication.staging / name

    def write(self, pieces: Iterator[pa.Table]) -> int:
        """Publish the pieces as one file. Returns the number of rows."""
        staged = self.publication.staging / self.target.name
        rows = write_table(pieces, staged, self.file_format)
        self._commit([staged])
        return rows

    def commit_parts(self) -> None:
        """Publish what the workers wrote: Parquet as it is, and the other formats as one file."""
        if self.file_format == "parquet":
            self._commit(parts.seal(self.parts_folder))
        else:
            self.write(parts.row_groups(self.parts_folder.children()))

    def existing(self) -> list[Location]:
        """The files at the target. It refuses those that could be neither replaced nor kept."""
        target, details = self.target, self.target.details()
        if details is None:
            return []
        if details["type"] == "directory" and self.file_format == "parquet":
            return parts.files_if_ours(target)
        if details["type"] != "file":
            raise InputError(f"--out must be a file, and {target} is a folder or a device.")
        if not self.overwrite and not self._could_be_same():
            raise self._differs()
        return [target]

    def _commit(self, staged: list[Location]) -> None:
        old, publication = self.existing(), self.publication
        names = [file.path.removeprefix(f"{publication.staging.path}/") for file in staged]
        if old and not self.overwrite:
            if _digest(old, self.file_format) != _digest(staged, self.file_format):
                raise self._differs()
        elif len(staged) > 1 or self.target.is_folder():
            publication.commit_whole(self.target.name, names, old)
        else:
            publication.commit(names, old)

    def _could_be_same(self) -> bool:
        if self.file_format == "parquet":
            return parts.arrow_schema(self.target) is not None
        return self.target.head().startswith(FILE_STARTS[self.file_format])

    def _differs(self) -> InputError:
        return InputError(f"{self.target} holds something else. Use a new --out, or --overwrite.")


@contextmanager
def table_output(
    out: Location, overwrite: bool, inputs: Sequence[Location]
) -> Iterator[TableOutput]:
    """Lock the target, and refuse now whatever can be refused before the work."""
    if (file_format := out.name.rpartition(".")[2].lower()) not in WRITERS:
        raise InputError(f"--out must end in .csv, .parquet or .xlsx, and {out.name} does not.")
    target = out.resolved()
    check_spared([target], inputs)
    with publishing_at(target, inputs) as publication:
        output = TableOutput(publication, target, file_format, overwrite)
        output.existing()
        yield output


def write_table(pieces: Iterator[pa.Table], file: Location, file_format: str) -> int:
    """Returns the number of rows. There must be at least one piece."""
    if file_format != "parquet":
        pieces = map(_without_lists, pieces)
    held, rows, size = [next(pieces)], 0, 0
    # Beside the staged file, a workbook's rows are cleaned up even after a kill.
    options = {"scratch": file.parent.path} if file_format == "xlsx" and file.is_local else {}
    with file.create() as stream, WRITERS[file_format](stream, held[0].schema, **options) as writer:
        for piece in pieces:
            held.append(piece)
            if (size := size + piece.nbytes) > GROUP_BYTES:
                rows = rows + _flush(writer, held)
                held = [piece[:0]]
                size = 0
        return rows + _flush(writer, held)


def _digest(files: list[Location], file_format: str) -> bytes:
    """A hash of the rows, which is the same however they are cut into parts."""
    digest = hashlib.sha256()
    if file_format != "parquet":
        with files[0].open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
    if len(files) > 1:
        files = [file for file in files if file.name != parts.DONE]
    try:
        for number, table in enumerate(parts.row_groups(files)):
            sink = pa.BufferOutputStream()
            options = pyarrow.csv.WriteOptions(include_header=not number)
            pyarrow.csv.write_csv(_without_lists(table), sink, options)
            digest.update(sink.getvalue())
    except pa.ArrowException:
        return b""  # it is not a table of ours
    return digest.digest()


def _without_lists(table: pa.Table) -> pa.Table:
    columns = [lists_as_json(c) if pa.types.is_nested(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names)


def _flush(writer: pq.ParquetWriter, pieces: list[pa.Table]) -> int:
    table = pa.concat_tables(pieces).unify_dictionaries()
    try:
        writer.write_table(table)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"The table cannot be written in this format: {error}. Write .parquet."
        ) from None
    return len(table)
