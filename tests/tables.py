"""Tables that tests and benchmarks fill."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def shop(nodes=500, seed=0, shift=0):
    """Edge and node tables with a column of each kind, all following five groups.

    Edges join a group to the one `shift` further on. A fifth of the cells are blank.
    """
    rng = np.random.default_rng(seed)
    group = np.arange(nodes) % 5
    ids = np.array([f"p{node:04}" for node in range(nodes)])
    sources = rng.integers(nodes, size=4 * nodes)
    targets = 5 * rng.integers(nodes // 5, size=len(sources)) + (group[sources] + shift) % 5
    columns = {
        "brand": [f"brand{g}" for g in group],
        "price": (1000 + 10 * group + rng.normal(size=nodes)).tolist(),
        "tags": [[f"t{8 * g + t}" for t in rng.choice(8, 1 + g % 3, replace=False)] for g in group],
        "title": [f"Item {node} of line{g}" for node, g in enumerate(group)],
        "look": (np.eye(5)[group] + 0.1 * rng.normal(size=(nodes, 5))).tolist(),
    }
    blanked = {k: [None if rng.random() < 0.2 else x for x in v] for k, v in columns.items()}
    edges = pa.table({"source": ids[sources], "target": ids[targets]})
    return edges, pa.table({"id": ids} | blanked)


def catalogue(nodes, seed=0, degree=10):
    """Edges, and a node table without blanks, whose columns depend on the neighbours, on one
    another, on both, or on nothing."""
    rng = np.random.default_rng(seed)
    groups = max(8, round(nodes**0.5 / 4))
    group = rng.integers(groups, size=nodes)
    by_group = np.argsort(group)
    sources = rng.integers(nodes, size=degree * nodes // 2)
    near = np.searchsorted(group[by_group], group[sources] + [[0], [1]])
    targets = np.where(
        rng.random(len(sources)) < 0.7,
        by_group[rng.integers(*near)],
        rng.integers(nodes, size=len(sources)),
    )

    def mostly(values, share, count):
        return np.where(rng.random(nodes) < share, values % count, rng.integers(count, size=nodes))

    category = mostly(group, 0.6, 12)
    brand = mostly(category * 5 + rng.integers(5, size=nodes), 0.9, 60)
    size = rng.normal(size=nodes)
    level = 0.5 * rng.normal(size=60)[brand] + 0.4 * rng.normal(size=groups)[group] + 0.5 * size
    tags = (3 * category[:, None] + rng.integers(8, size=(nodes, 3))) % 40

    def named(prefix, codes):
        return pc.binary_join_element_wise(prefix, pa.array(codes).cast(pa.string()), "")

    columns = {
        "id": named("p", np.arange(nodes)),
        "category": named("c", category),
        "brand": named("b", brand),
        "region": named("r", mostly(group // 2, 0.85, 6)),
        "size": size,
        "price": np.exp(
            3 + level + rng.normal(size=nodes) * np.where(category < 6, 0.1, 0.4)
        ).round(2),
        "rating": np.abs(size)
        + np.where((size > 0.5) == (category % 2 == 0), 1, -1)
        + 0.3 * rng.normal(size=nodes),
        "bulky": size + 0.3 * rng.normal(size=nodes) > 0.8,
        "lottery": named("l", rng.choice(3, nodes, p=[0.5, 0.3, 0.2])),
        "tags": pa.ListArray.from_arrays(np.arange(nodes + 1) * 3, named("t", tags.ravel())),
        "title": pc.binary_join_element_wise(
            named("Item ", np.arange(nodes)), named("by maker", mostly(brand // 2, 0.5, 30)), " "
        ),
        "look": pa.FixedSizeListArray.from_arrays(
            (rng.normal(size=(12, 8))[category] + 2 * rng.normal(size=(nodes, 8))).ravel(), 8
        ),
    }
    return pa.table(
        {"source": columns["id"].take(sources), "target": columns["id"].take(targets)}
    ), pa.table(columns)


def sellers(nodes, values, seed=0):
    """Edges, and three columns: a seller that neighbours often share, its maker, and a category."""
    rng, (edges, table) = np.random.default_rng(seed), catalogue(nodes, seed, degree=20)
    sources, targets = (pc.index_in(ends, table["id"]).to_numpy() for ends in edges.columns)
    seller = (values * rng.random(nodes) ** 2).astype(int)
    for _ in range(3):
        copied = rng.random(len(edges)) < 0.08
        seller[sources[copied]] = seller[targets[copied]]
    makers = rng.integers(values // 100, size=max(values, nodes))
    maker = np.where(rng.random(nodes) < 0.8, makers[seller], makers[:nodes])
    named = {"seller": [f"s{code}" for code in seller], "maker": [f"m{code}" for code in maker]}
    return edges, pa.table({"id": table["id"], "category": table["category"]} | named)


def with_blanks(table, share, seed=0, columns=None):
    rng = np.random.default_rng(seed)
    for name in columns or table.column_names[1:]:
        rows = pa.array(np.arange(len(table)), mask=rng.random(len(table)) < share)
        table = table.set_column(table.column_names.index(name), name, table[name].take(rows))
    return table


def library(nodes=160):
    """Edges, and books whose titles and dates are too many to be categories."""
    edges, table = shop(nodes)
    shelves = ["किताब", "電腦書", "Cookery", "Gardening", "Zürich"]
    columns = {
        "id": table["id"],
        "brand": table["brand"],
        "title": [f"{shelves[row % 5]} {row}" for row in range(nodes)],
        "added": [str(date(2020, 1, 1) + timedelta(400 * (row % 5) + row)) for row in range(nodes)],
        "store_id": [None if row % 7 == 0 else 100 + row % 5 for row in range(nodes)],
    }
    return edges, pa.table(columns)
