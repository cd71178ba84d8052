"""Reading a stored graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location, Url
from graphfill.runtime.sparse import Sparse, offsets
from graphfill.schema import Column
from graphfill.store import incoming
from graphfill.store.arrays import open_parquet
from graphfill.store.blocks import StoredArray
from graphfill.store.cache import Caches
from graphfill.store.columns import Attribute, Cells
from graphfill.store.contents import GraphData
from graphfill.store.manifest import Manifest
from graphfill.store.migrations import migrate_edges
from graphfill.store.relation import Relation


@dataclass(frozen=True)
class StreamedCells:
    """Some nodes' cells in a column whose values are read as they are asked for."""

    first: int  # the first of the nodes
    known: np.ndarray
    values: StoredArray
    indptr: np.ndarray | None = None  # if it is sparse, into `values` and `indices`
    indices: StoredArray | None = None

    def __getitem__(self, rows: np.ndarray) -> Cells:
        if self.indptr is None or self.indices is None:
            return Cells(self.known[rows], self.values.take(self.first + rows))
        firsts = self.indptr[rows]
        sizes = self.indptr[rows + 1] - firsts
        indices, values = (
            array.take_ranges(firsts, sizes) for array in (self.indices, self.values)
        )
        return Cells(self.known[rows], Sparse(offsets(sizes), indices, values))


@dataclass(frozen=True)
class StoredGraph:
    """One generation of a graph. Each array is read, and checked, when first needed."""

    root: Location
    manifest: Manifest
    budget: Budget = field(default_factory=Budget.of)

    @classmethod
    def open(cls, url: Url, generation: str | None = None) -> StoredGraph:
        """The latest generation, unless one is named."""
        root = Location.of(url)
        return cls(root, Manifest.read(root / generation if generation else root))

    def within(self, budget: Budget) -> StoredGraph:
        """The same graph, with nothing read yet."""
        return StoredGraph(self.root, self.manifest, budget)

    def __reduce__(self) -> tuple[type[StoredGraph], tuple[Location, Manifest, Budget]]:
        # Another process maps the files for itself; what this one has read stays here.
        return StoredGraph, (self.root, self.manifest, self.budget)

    @cached_property
    def caches(self) -> Caches:
        arrays = self.manifest.arrays.items()
        size = sum(spec.size for name, spec in arrays if not name.endswith(".parquet"))
        return Caches(self.budget, self.manifest.nodes, size, self.root.is_local)

    @cached_property
    def arrays(self) -> dict[str, StoredArray]:
        folder, specs = self.root / self.manifest.generation, self.manifest.arrays
        return {name: StoredArray(folder / name, spec, self.caches) for name, spec in specs.items()}

    @cached_property
    def topology(self) -> Relation:
        """Every edge in both directions, without weights. Its lists are still unread."""
        return Relation(self._whole("indptr"), self.arrays["neighbors"], self._whole("stable_ids"))

    @cached_property
    def sampled(self) -> Relation:
        """The edges that samplers follow, with their direction and weights. In a graph that has
        neither, it is `topology` itself."""
        relation, topology = self.manifest.schema.relation, self.topology
        if not (relation.directed or relation.weighted):
            return topology
        arrays = self._edge_arrays
        return Relation(
            arrays[incoming.INDPTR].whole() if incoming.INDPTR in arrays else topology.indptr,
            self.sampled_lists,
            topology.stable_ids,
            weights=arrays.get(incoming.WEIGHTS, arrays.get("weights")),
            cumulative_weights=arrays.get(incoming.CUMULATIVE_WEIGHTS),
        )

    @property
    def sampled_lists(self) -> StoredArray:
        """The neighbour lists of `sampled`."""
        return self._edge_arrays.get(incoming.NEIGHBORS, self.arrays["neighbors"])

    @cached_property
    def _edge_arrays(self) -> dict[str, StoredArray]:
        return migrate_edges(self.arrays, self.topology, self.manifest.schema, self.budget)

    @cached_property
    def ids(self) -> pa.Array:
        """The user's id for each stable id."""
        if file := self.parquet("ids"):
            return file.read()["id"].combine_chunks()
        return pc.cast(pa.array(np.arange(self.manifest.nodes)), pa.large_string())

    def has_room(self, memory: int, disk: int) -> bool:
        """Whether the budget allows so many bytes in memory, and so many from a bucket."""
        cached = self.root.is_local or disk <= max(
            self.caches.disk.capacity, self.caches.copies.free
        )
        return memory <= self.budget.memory and cached

    def reserve_rows(self, nodes: range) -> bool:
        """Whether these nodes' values all fit in memory. If the disk cache has room for them all,
        they will stay there either way."""
        caches, sizes = self.caches, self.manifest.row_bytes()
        own = int(sum(sizes) * len(nodes))
        shared = min(own * self.budget.local_workers, int(sum(sizes) * self.manifest.nodes))
        on_disk = self.root.is_local or shared <= caches.disk.allowance.free
        if shared <= caches.memory.free and (on_disk or own <= caches.copies.free):
            return True
        for column in range(len(sizes) * on_disk):
            arrays, rows = self._values(column, nodes)
            for array in arrays:
                array.reserve_disk(rows)
        return False

    def _values(self, column: int, nodes: range) -> tuple[list[StoredArray], range]:
        """A column's values, after their indices if it is sparse; and the nodes' rows in those."""
        values = self.arrays[f"column{column}.values"]
        if not self.manifest.columns[column].sparse:
            return [values], nodes
        indptr = self._indptr(column, nodes)
        return [self.arrays[f"column{column}.indices"], values], range(indptr[0], indptr[-1])

    def _indptr(self, column: int, nodes: range) -> np.ndarray:
        return self._whole(f"column{column}.indptr", range(nodes.start, nodes.stop + 1))

    def parquet(self, name: str) -> pq.ParquetFile | None:
        """One of the tables that only some graphs have, such as `table`, the user's own."""
        raw = self.optional(f"{name}.parquet")
        return None if raw is None else open_parquet(raw)

    def known(self, column: int) -> np.ndarray:
        return self._whole(f"column{column}.known")

    def vocabulary(self, column: int) -> list[str]:
        return self._vocabulary(f"column{column}")

    def column(self, column: int, nodes: range, ahead: bool) -> Cells | StreamedCells:
        """With `ahead`, the values are read now if there is room to hold them."""
        known = self.known(column)[nodes.start : nodes.stop]
        arrays, rows = self._values(column, nodes)
        held = [array.cached(rows, hot=True) for array in arrays if ahead]
        loaded = [array for array in held if array is not None]
        if not self.manifest.columns[column].sparse:
            return (
                Cells(known, loaded[0]) if loaded else StreamedCells(nodes.start, known, arrays[0])
            )
        indptr = self._indptr(column, nodes)
        if len(loaded) < len(arrays):
            return StreamedCells(nodes.start, known, arrays[1], indptr, arrays[0])
        return Cells(known, Sparse(indptr - indptr[0] if indptr[0] else indptr, *loaded))

    def attribute(self, column: int) -> Attribute:
        return self._attribute(f"column{column}", self.manifest.columns[column])

    def label(self) -> Attribute | None:
        return self._attribute("label", self.manifest.label) if self.manifest.label else None

    def optional(self, name: str) -> np.ndarray | None:
        """One of the arrays that only some graphs have: see `GraphData`."""
        return self._whole(name) if name in self.arrays else None

    def contents(self) -> GraphData:
        """The whole graph, without the user's table."""
        return GraphData(
            self.topology,
            [self.attribute(column) for column in range(len(self.manifest.columns))],
            label=self.label(),
            ids=self.ids if "ids.parquet" in self.arrays else None,
            tally=self.manifest.tally,
            node_stages=self.optional("node_stages"),
            held_out_edges=self.optional("held_out_edges"),
            weights=self.optional("weights"),
            times=self.optional("times"),
            sampled=None if self.sampled is self.topology else self.sampled,
            directed_edges=self.manifest.edges if self.manifest.schema.relation.directed else None,
        )

    def verify(self) -> None:
        """Check every stored byte."""
        for array in self.within(self.budget).arrays.values():
            array.verify()

    @cached_property
    def _read(self) -> dict[tuple[str, range | None], np.ndarray]:
        return {}

    def _whole(self, name: str, rows: range | None = None) -> np.ndarray:
        if (name, rows) not in self._read:
            self._read[name, rows] = self.arrays[name].whole(rows)
        return self._read[name, rows]

    def _vocabulary(self, stem: str) -> list[str]:
        file = self.parquet(f"{stem}.vocabulary")
        return file.read()["value"].to_pylist() if file else []

    def _attribute(self, stem: str, column: Column) -> Attribute:
        known, values = self._whole(f"{stem}.known"), self._whole(f"{stem}.values")
        if not column.sparse:
            return Attribute(column, Cells(known, values))
        sparse = Sparse(self._whole(f"{stem}.indptr"), self._whole(f"{stem}.indices"), values)
        return Attribute(column, Cells(known, sparse), self._vocabulary(stem))
