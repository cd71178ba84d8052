import json
from dataclasses import asdict

import pytest

import graphfill
from graphfill import Graph, InputError
from graphfill.schema import Column, NodeType, RelationType, Schema
from tests.tables import shop

EDGES, NODES = shop(40)
EDGES = EDGES.append_column("w", [range(len(EDGES))])
NODES = NODES.select(["id", "brand"])
IMPORTS = [{}, {"weight": "w"}, {"directed": True}]


def test_a_schema_of_several_tables_survives_json():
    age, price = Column("age", "number", 1, False), Column("price", "number", 1, False)
    schema = Schema(
        [NodeType("customer", 0, 5, [age], label=age), NodeType("product", 5, 8, [price])],
        [RelationType("bought", "customer", "product", directed=True, timed=True)],
    )
    assert Schema.from_json(json.loads(json.dumps(asdict(schema)))) == schema
    assert (schema.nodes, schema.columns) == (8, [age, price])


def test_a_plain_graph_has_one_node_type_and_one_relation():
    schema = Graph.open(Graph.from_tables(EDGES, NODES, weight="w").url).stored.manifest.schema
    assert schema.node_types == [NodeType("node", 0, 40, [Column("brand", "category", 5, True)])]
    assert schema.relations == [RelationType("edge", "node", "node", weighted=True)]


@pytest.mark.parametrize("trained_on", IMPORTS, ids=str)
def test_a_run_serves_only_graphs_of_its_own_weighting_and_direction(trained_on):
    run = graphfill.train(Graph.from_tables(EDGES, NODES, **trained_on), model="neighbor-mean")
    for given in IMPORTS:
        newer = Graph.from_tables(EDGES[:150], NODES, **given)
        if given == trained_on:
            assert len(run.predict(graph=newer))
        else:
            with pytest.raises(InputError, match=r"imported with(out)? --(weight|directed)"):
                run.predict(graph=newer)
