"""A small run of every model and task."""

import torch

from graphfill import Graph
from graphfill.config import TrainConfig
from graphfill.features.store import LocalFeatureStore
from graphfill.tasks import TASKS
from tests.tables import shop

FEW_WALKS = {"walks": 16, "context": 8}
RUNS = [
    FEW_WALKS,
    {"encoder": "sage"},
    {"preset": "paper", "encoder": "gat"},
    {"task": "classify"},
    {"task": "classify", "model": "mlp"},
    {"task": "classify", "model": "sage"},
    {"task": "classify", "model": "sage", "dense": True},
    {"task": "classify", "model": "api-gnn", "dense": True},
    {"task": "classify", "model": "gat", "weighted": True},
    {"task": "classify", "model": "gcn", "sampler": "labor"},
    {"task": "classify", "model": "torch_geometric.nn:GraphSAGE"},
    {"task": "link"},
    {"task": "link", "model": "sat"} | FEW_WALKS,
]
ROOMS = {"all of it": 1 << 30, "the hottest rows": 90_000, "no edges": 9000}


def graph_and_settings(dense=False, weighted=False, **settings):
    if dense:
        return Graph.generate(500, 2000, 12), settings
    edges, nodes = shop()
    if weighted:
        edges = edges.append_column("w", [[1 + row % 5 for row in range(len(edges))]])
    return Graph.from_tables(
        edges, nodes, label="brand", weight="w" if weighted else None
    ), settings


def task_for(process_group, graph=None, **run):
    graph, settings = (graph, run) if graph else graph_and_settings(**run)
    stored = graph.stored
    torch.manual_seed(0)
    config = TrainConfig(**{"dropout": 0, "batch_size": 40, "max_steps": 3} | settings)
    config = TASKS[config.task].resolve(stored, config)
    return TASKS[config.task](stored, LocalFeatureStore(stored), config, process_group), config
