"""A new model, and a new kind of column, are each one file and one line that registers it."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphfill
from graphfill import Graph, InputError, Run
from graphfill.config import TrainConfig
from graphfill.features import types
from graphfill.models import registry
from tests.models.plugins.degree_regression import DegreeRegressionConfig
from tests.models.plugins.duration import Duration, minutes_of, spell
from tests.models.plugins.gin import GinConfig
from tests.tables import shop


@pytest.fixture
def plugins(monkeypatch):
    monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))
    monkeypatch.setattr(types, "COLUMN_TYPES", dict(types.COLUMN_TYPES))
    registry.register("gin", GinConfig)
    registry.register("degree-regression", DegreeRegressionConfig)
    types.register(Duration)


def with_durations(minutes):
    """The shop's edges, and nodes with a brand and a duration. Every fifth duration is blank."""
    edges, nodes = shop()
    texts = [text if n % 25 > 4 else None for n, text in enumerate(spell(minutes).to_pylist())]
    return edges, nodes.select(["id", "brand"]).append_column("delivery", [texts])


@pytest.mark.parametrize(
    ("task", "score", "chance"), [("classify", "accuracy", 0.2), ("link", "auc", 0.5)]
)
def test_a_new_encoder_learns_from_a_new_kind_of_column(plugins, tmp_path, task, score, chance):
    graph = Graph.from_tables(*with_durations(60 + 45 * (np.arange(500) % 5)), label="brand")
    assert [column.kind for column in graph.stored.manifest.columns] == ["duration"]
    settings = {"task": task, "model": "gin", "fanout": "5", "dropout": 0, "learning_rate": 0.02}
    run = graphfill.train(graph, out=tmp_path, max_steps=60, **settings)
    assert run.config.hidden == 32 and run.metrics["test"][score] > chance + 0.3
    assert Run.open(tmp_path).predict(graph=graph).equals(run.predict())


def test_a_new_model_fills_a_new_kind_of_column(plugins, tmp_path):
    topology = Graph.from_tables(*shop()).stored.topology
    minutes = 100 * np.log1p(topology.degrees(topology.by_stable_id))
    edges, nodes = with_durations(minutes)
    filled = graphfill.fill(edges, nodes, model="degree-regression", fill="delivery", run=tmp_path)
    np.testing.assert_allclose(minutes_of(filled.table["delivery"]), minutes, atol=10)
    assert filled.run.metrics["columns"]["delivery"]["predictable"]
    assert Run.open(tmp_path).predict(filled=True).equals(filled.table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"model": "gin"},
            "takes sat, popular, neighbor-mean, propagation, degree-regression, not",
        ),
        ({"task": "link", "model": "gin", "walks": 8}, "--walks applies only to --model sat"),
        ({"model": "package:Net"}, "--model takes sat"),
    ],
)
def test_the_checks_follow_the_registry(plugins, settings, message):
    with pytest.raises(InputError, match=message):
        registry.model_type(TrainConfig(**settings))


def test_no_code_compares_a_models_name():
    comparison = re.compile(r"\.model (==|!=|in|not in) |\bin \w+\.model\b(?!\.)")
    sources = Path(graphfill.__file__).parent.rglob("*.py")
    assert not [file.name for file in sources if comparison.search(file.read_text())]
