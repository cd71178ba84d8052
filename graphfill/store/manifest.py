"""The manifest: what a stored graph holds. docs/formats.md describes the files."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from graphfill.errors import InputError
from graphfill.runtime.files.location import Location
from graphfill.schema import Column, Schema
from graphfill.store.arrays import MANIFEST_NAME, ArraySpec
from graphfill.store.contents import ImportCounts
from graphfill.store.migrations import migrate_manifest

FORMAT = 3
FILE_NAME = MANIFEST_NAME
GENERATION = re.compile(r"generation-[0-9a-f]{12}")


@dataclass(frozen=True)
class Manifest:
    """One generation of a graph: its contents under one partitioning."""

    generation: str  # the folder that holds the arrays
    digest: str  # of the contents, whatever their partitioning
    imported_parts: int  # what import was asked for, so that a repeat finds its work done
    schema: Schema
    edges: int
    isolated_nodes: int
    tally: ImportCounts
    bounds: list[int]  # partition p holds the nodes from bounds[p] up to bounds[p + 1]
    edge_cut: float
    balance: float
    missing: list[int]  # blank cells in each column
    arrays: dict[str, ArraySpec]

    @property
    def nodes(self) -> int:
        return self.schema.nodes

    @property
    def columns(self) -> list[Column]:
        return self.schema.columns

    @property
    def label(self) -> Column | None:
        return self.schema.node_type.label

    @property
    def parts(self) -> int:
        return len(self.bounds) - 1

    def row_bytes(self) -> list[float]:
        """For each column, what a node's values take on average."""
        names = ("values", "indices")
        specs = (
            [self.arrays.get(f"column{c}.{name}") for name in names]
            for c in range(len(self.columns))
        )
        return [sum(spec.size for spec in pair if spec) / self.nodes for pair in specs]

    def size(self, prefix: str) -> int:
        """The bytes of the arrays whose names start so."""
        return sum(spec.size for name, spec in self.arrays.items() if name.startswith(prefix))

    def write(self, folder: Location) -> None:
        write_sealed(folder / FILE_NAME, FORMAT, asdict(self))

    @classmethod
    def read(cls, folder: Location) -> Manifest:
        file = folder / FILE_NAME
        fields = unseal(file, file.read_if_there(), FORMAT, "Make a graph with `graphfill import`.")
        fields = migrate_manifest(fields)
        fields["tally"] = ImportCounts(**fields["tally"])
        fields["schema"] = Schema.from_json(fields["schema"])
        fields["arrays"] = {name: ArraySpec(**spec) for name, spec in fields["arrays"].items()}
        return cls(**fields)


def generations(root: Location) -> list[Location]:
    """What is named like a generation in a graph's folder. Only its manifest shows that it is."""
    return [child for child in root.children() if GENERATION.fullmatch(child.name)]


def fingerprint(fields: Any) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def write_sealed(file: Location, version: int, fields: dict[str, Any]) -> None:
    """Write JSON with its format version and a checksum of the rest."""
    file.write_json({"format": version, "checksum": fingerprint(fields), **fields})


def is_sealed(file: Location, first_field: str) -> bool:
    """Whether `write_sealed` wrote it, going by its start, so that a damaged one is known too."""
    start = rf'\{{\s*"format": \d+,\s*"checksum": "[0-9a-f]{{64}}",\s*"{first_field}":'
    return re.match(start.encode(), file.head()) is not None


def unseal(file: Location, content: bytes | None, version: int, if_missing: str) -> dict[str, Any]:
    """The fields in a file's content, which is None if it does not exist."""
    if content is None:
        problem = f"has no {file.name}" if file.parent.exists() else "does not exist"
        raise InputError(f"{file.parent} {problem}. {if_missing}")
    fields = file.parse_json(content)
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise InputError(f"{file} is damaged, or is not graphfill's: it has no format version.")
    if (found := fields.pop("format")) > version:
        raise InputError(f"{file} has format {found}, newer than {version}. Upgrade graphfill.")
    if fields.pop("checksum", None) != fingerprint(fields):
        raise InputError(f"{file} is damaged: it fails its checksum. Restore it, or make it anew.")
    return fields
