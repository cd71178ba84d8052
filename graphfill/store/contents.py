"""A whole graph in memory, on its way into the store."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.store.arrays import table_to_bytes
from graphfill.store.columns import Attribute
from graphfill.store.sparse import Sparse
from graphfill.store.topology import Topology


@dataclass(frozen=True)
class Tally:
    """What import merged, left out or added."""

    self_loops: int = 0
    duplicate_edges: int = 0
    edge_only_nodes: int = 0

    @classmethod
    def of(
        cls, sources: np.ndarray, targets: np.ndarray, topology: Topology, edge_only_nodes: int = 0
    ) -> Tally:
        loops = int(np.count_nonzero(sources == targets))
        return cls(loops, len(sources) - loops - topology.edges, edge_only_nodes)


@dataclass(frozen=True)
class Contents:
    """Everything about a graph, with nodes in the order of their stable ids."""

    topology: Topology
    attributes: Sequence[Attribute]
    label: Attribute | None = None
    ids: pa.Array | None = None  # the user's ids as text; without them a node's id is its row
    table: pa.Table | None = None  # the user's node table, as it came
    tally: Tally = Tally()
    node_stages: np.ndarray | None = None  # official split: 0, 1 or 2 by stable id, or -1
    held_out_edges: np.ndarray | None = None  # official split: [n, 3] two stable ids, and 1 or 2

    def arrays(self, order: np.ndarray | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """The raw files of the stored graph by name, with the nodes put in `order`."""
        topology = self.topology if order is None else self.topology.reorder(order)
        yield "indptr", topology.indptr
        yield "neighbors", topology.neighbors
        yield "stable_ids", topology.stable_ids
        if self.node_stages is not None:
            yield "node_stages", self.node_stages
        if self.held_out_edges is not None:
            yield "held_out_edges", self.held_out_edges
        for stem, attribute in self._stems().items():
            cells = attribute.cells if order is None else attribute.cells[order]
            yield f"{stem}.known", cells.known
            if isinstance(cells.matrix, Sparse):
                yield f"{stem}.indptr", cells.matrix.indptr
                yield f"{stem}.indices", cells.matrix.indices
                yield f"{stem}.values", cells.matrix.values
            else:
                yield f"{stem}.values", cells.matrix

    def tables(self) -> Iterator[tuple[str, np.ndarray]]:
        """The Parquet files of the stored graph by name."""
        if self.ids is not None:
            yield "ids.parquet", table_to_bytes(pa.table({"id": self.ids}))
        if self.table is not None:
            yield "table.parquet", table_to_bytes(self.table)
        for stem, attribute in self._stems().items():
            if attribute.column.discrete:
                names = pa.table({"value": pa.array(attribute.vocabulary, pa.large_string())})
                yield f"{stem}.vocabulary.parquet", table_to_bytes(names)

    def _stems(self) -> dict[str, Attribute]:
        stems = {f"column{index}": attribute for index, attribute in enumerate(self.attributes)}
        return stems | ({"label": self.label} if self.label else {})

    def digest(self) -> str:
        """Equal for equal graphs, whatever their partitions and their files' format."""
        digest = hashlib.sha256()
        for attribute in self._stems().values():
            digest.update(json.dumps([asdict(attribute.column), attribute.vocabulary]).encode())
        if self.ids is not None:
            digest.update(pc.binary_length(self.ids).to_numpy().data)
            whole = pa.LargeListArray.from_arrays([0, len(self.ids)], self.ids)
            digest.update(pc.binary_join(whole, pa.scalar("", self.ids.type))[0].as_buffer())
        for name, array in self.arrays():
            digest.update(f"{name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).data)
        return digest.hexdigest()
