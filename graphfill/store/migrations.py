"""Graphs of earlier formats, brought to the present one as they are opened. Nothing is rewritten.

Formats 1 and 2 had no schema. For weights and direction they stored `tickets`: lists in which each
neighbour was repeated about in proportion to its weight.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from graphfill.runtime.budget import Budget
from graphfill.runtime.pool import Threads
from graphfill.schema import Column, RelationType, Schema
from graphfill.store import incoming
from graphfill.store.blocks import ComputedArray, StoredArray
from graphfill.store.relation import Relation

Json = dict[str, Any]
Arrays = dict[str, StoredArray]


def migrate_manifest(fields: Json) -> Json:
    """A manifest's fields as the present format has them. The digest stays: runs know it."""
    if "schema" in fields:
        return fields
    fields, arrays = dict(fields), fields["arrays"]
    relation = RelationType(
        directed=fields.pop("directed", False),
        weighted="weights" in arrays,
        timed="times" in arrays,
    )
    columns = [Column(**column) for column in fields.pop("columns")]
    label = fields.pop("label")
    schema = Schema.plain(fields.pop("nodes"), columns, label and Column(**label), relation)
    return fields | {"schema": asdict(schema)}


def migrate_edges(arrays: Arrays, topology: Relation, schema: Schema, budget: Budget) -> Arrays:
    """A graph's arrays, with those of `store.incoming` as the present format has them."""
    if "tickets" not in arrays:
        return arrays
    if not schema.relation.weighted:  # so no neighbour was repeated
        renamed = {incoming.INDPTR: arrays["tickets.indptr"], incoming.NEIGHBORS: arrays["tickets"]}
        return arrays | renamed
    weights = arrays["weights"]
    relation = incoming.incoming_edges(
        topology, weights.whole(), schema.relation.directed, weighted=True, pool=Threads(budget)
    )
    computed = incoming.arrays_of(relation, topology)
    return arrays | {name: ComputedArray(array, weights.caches) for name, array in computed.items()}
