"""What a graph consists of: node types with their columns, and the relations between them.

All nodes share one numbering, in which each type has a range, so samplers and kernels need not know
of types. A plain graph has one node type and one relation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

# How text is cut into tokens: into words alone, as up to format 2, or also into character n-grams.
Tokenizer = Literal["words", "ngrams"]

PLAIN_NODE_TYPE, PLAIN_RELATION = "node", "edge"


@dataclass(frozen=True)
class Column:
    """What a column is, apart from its cells."""

    name: str
    kind: str
    width: int  # distinct values, or dimensions
    sparse: bool
    tokenizer: Tokenizer = "words"  # of a text
    spelling: str = ""  # a made-up cell, which shows how the table's text writes dates or lists


@dataclass(frozen=True)
class NodeType:
    """The rows of one table. They are the nodes with stable ids from `start` up to `stop`."""

    name: str
    start: int
    stop: int
    columns: list[Column]
    label: Column | None = None  # a column that is never an input


@dataclass(frozen=True)
class RelationType:
    """The edges from nodes of one type to nodes of another, or of the same."""

    name: str = PLAIN_RELATION
    source: str = PLAIN_NODE_TYPE
    target: str = PLAIN_NODE_TYPE
    directed: bool = False
    weighted: bool = False
    timed: bool = False


@dataclass(frozen=True)
class Schema:
    node_types: list[NodeType]  # in the order of their ranges, which leave no gap
    relations: list[RelationType]

    @classmethod
    def plain(
        cls, nodes: int, columns: Sequence[Column], label: Column | None, relation: RelationType
    ) -> Schema:
        """The schema of a graph with one node type and one relation."""
        return cls([NodeType(PLAIN_NODE_TYPE, 0, nodes, list(columns), label)], [relation])

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Schema:
        """The inverse of `dataclasses.asdict`."""
        node_types = []
        for stored in fields["node_types"]:
            columns = [Column(**column) for column in stored["columns"]]
            label = stored["label"] and Column(**stored["label"])
            node_types.append(NodeType(**stored | {"columns": columns, "label": label}))
        return cls(node_types, [RelationType(**stored) for stored in fields["relations"]])

    @property
    def nodes(self) -> int:
        return self.node_types[-1].stop

    @cached_property
    def columns(self) -> list[Column]:
        """Those of all node types. A column's index in this list names its stored files."""
        return [column for node_type in self.node_types for column in node_type.columns]

    @property
    def node_type(self) -> NodeType:
        """The only one, for code that needs a plain graph."""
        (only,) = self.node_types
        return only

    @property
    def relation(self) -> RelationType:
        """The only one, for code that needs a plain graph."""
        (only,) = self.relations
        return only

    def with_columns(self, columns: Sequence[Column]) -> Schema:
        """The same plain graph with other columns."""
        return replace(self, node_types=[replace(self.node_type, columns=list(columns))])
