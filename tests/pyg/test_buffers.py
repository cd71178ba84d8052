import pytest
from safetensors.torch import load_file

import graphfill
from graphfill import Graph


@pytest.mark.parametrize("task", ["classify", "link"])
def test_a_modules_buffers_are_kept_as_they_were_at_the_best_step(task, tmp_path):
    graph = Graph.generate(100, 400, 4)
    model = "tests.own_models:Counting"
    run = graphfill.train(graph, task=task, model=model, max_steps=3, out=tmp_path / "run")
    weights = load_file(tmp_path / "run/weights.safetensors")
    counts = [int(weights[name]) for name in weights if name.endswith(("in_place", "assigned"))]
    assert counts == [run.metrics["best_step"]] * 2 == [3, 3]
