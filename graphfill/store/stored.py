"""Reading a stored graph."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.store.arrays import read_array, table_from_bytes
from graphfill.store.columns import Attribute, Cells, Column
from graphfill.store.contents import Contents
from graphfill.store.location import Location, Url
from graphfill.store.manifest import Manifest
from graphfill.store.sparse import Sparse
from graphfill.store.topology import Topology


@dataclass(frozen=True)
class StoredGraph:
    """One generation of a graph. Each array is read, and checked, when first needed."""

    root: Location
    manifest: Manifest

    @classmethod
    def open(cls, url: Url, generation: str | None = None) -> StoredGraph:
        """The latest generation, unless one is named."""
        root = Location.of(url)
        return cls(root, Manifest.read(root / generation if generation else root))

    def __reduce__(self) -> tuple[type[StoredGraph], tuple[Location, Manifest]]:
        # Another process maps the files for itself; what this one has read stays here.
        return StoredGraph, (self.root, self.manifest)

    @cached_property
    def topology(self) -> Topology:
        return Topology(self._array("indptr"), self._array("neighbors"), self._array("stable_ids"))

    @cached_property
    def ids(self) -> pa.Array:
        """The user's id for each stable id."""
        if "ids.parquet" in self.manifest.arrays:
            return self._table("ids.parquet")["id"].combine_chunks()
        return pc.cast(pa.array(np.arange(self.manifest.nodes)), pa.large_string())

    @property
    def table(self) -> pa.Table | None:
        """The user's node table, as it came."""
        return self._table("table.parquet") if "table.parquet" in self.manifest.arrays else None

    def known(self, column: int) -> np.ndarray:
        return self._array(f"column{column}.known")

    def vocabulary(self, column: int) -> list[str]:
        return self._vocabulary(f"column{column}")

    def cells(self, column: int, nodes: range) -> Cells:
        return self._cells(f"column{column}", self.manifest.columns[column], nodes)

    def label(self) -> Attribute | None:
        column = self.manifest.label
        if column is None:
            return None
        cells = self._cells("label", column, range(self.manifest.nodes))
        return Attribute(column, cells, self._vocabulary("label"))

    def optional(self, name: str) -> np.ndarray | None:
        """One of the arrays that only some graphs have: see `Contents`."""
        return self._array(name) if name in self.manifest.arrays else None

    def contents(self) -> Contents:
        """The whole graph as it was imported."""
        manifest, order = self.manifest, self.topology.by_stable_id

        def attribute(stem: str, column: Column) -> Attribute:
            cells = self._cells(stem, column, range(manifest.nodes))
            return Attribute(column, cells[order], self._vocabulary(stem))

        return Contents(
            self.topology.reorder(order),
            [attribute(f"column{index}", column) for index, column in enumerate(manifest.columns)],
            label=attribute("label", manifest.label) if manifest.label else None,
            ids=self.ids if "ids.parquet" in manifest.arrays else None,
            table=self.table,
            tally=manifest.tally,
            node_stages=self.optional("node_stages"),
            held_out_edges=self.optional("held_out_edges"),
        )

    def verify(self) -> None:
        """Check every stored byte."""
        for name in self.manifest.arrays:
            self._array(name)

    def _array(self, name: str, rows: range | None = None) -> np.ndarray:
        file = self.root / self.manifest.generation / name
        return read_array(file, self.manifest.arrays[name], rows)

    def _table(self, name: str) -> pa.Table:
        return table_from_bytes(self._array(name))

    def _vocabulary(self, stem: str) -> list[str]:
        name = f"{stem}.vocabulary.parquet"
        return self._table(name)["value"].to_pylist() if name in self.manifest.arrays else []

    def _cells(self, stem: str, column: Column, nodes: range) -> Cells:
        known = self._array(f"{stem}.known", nodes)
        if not column.sparse:
            return Cells(known, self._array(f"{stem}.values", nodes))
        indptr = self._array(f"{stem}.indptr", range(nodes.start, nodes.stop + 1))
        entries = range(indptr[0], indptr[-1])
        indices, values = (self._array(f"{stem}.{name}", entries) for name in ("indices", "values"))
        return Cells(known, Sparse(indptr - indptr[0], indices, values))
