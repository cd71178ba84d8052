import pytest
import torch

from graphfill import Graph
from graphfill.config import TrainConfig
from graphfill.features.store import LocalFeatureStore
from graphfill.runtime.process_group import ProcessGroup
from graphfill.tasks.complete.task import Completion
from tests.devices import needs_gpu
from tests.tables import shop

FORMS = [{}, *({"encoder": name, "preset": "paper"} for name in ("gcn", "sage", "gat"))]


@pytest.fixture(scope="module")
def graph():
    return Graph.from_tables(*shop(), parts=3).stored


def objective(graph, device="cpu", rank=0, size=1, **settings):
    torch.manual_seed(0)
    config = Completion.resolve(graph, TrainConfig(dropout=0, **settings))
    made = Completion(
        graph, LocalFeatureStore(graph), config, ProcessGroup(torch.device(device), rank, size)
    ).objective
    for parameter in made.model.decode_attributes.parameters():  # zeros would stop the gradients
        parameter.data.copy_(0.05 * torch.randn(parameter.shape))
    return made


def terms_and_gradients(made):
    terms = made.model(made.step(3).batch)
    sum(terms.values()).backward()
    gradients = [parameter.grad.flatten() for parameter in made.model.parameters()]
    return torch.cat([torch.stack([*terms.values()]).detach(), *gradients]).cpu()


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("batch_size", [2, 50])
def test_the_workers_shards_add_up_to_one_workers_step(graph, form, batch_size):
    def shard(rank, size):
        return terms_and_gradients(
            objective(graph, "cpu", rank, size, batch_size=batch_size, **form)
        )

    torch.testing.assert_close(
        sum(shard(r, 3) for r in range(3)), shard(0, 1), atol=2e-4, rtol=1e-3
    )


def test_the_shards_add_up_with_wide_columns_too(graph, wide):
    test_the_workers_shards_add_up_to_one_workers_step(graph, {}, 2)


@needs_gpu
def test_a_gpu_takes_the_same_step_with_wide_columns(graph, wide):
    test_a_gpu_takes_the_same_step(graph, {})


@needs_gpu
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_gpu_takes_the_same_step(graph, form):
    cpu, gpu = (terms_and_gradients(objective(graph, device, **form)) for device in ("cpu", "cuda"))
    torch.testing.assert_close(gpu, cpu, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("term", "modules"),
    [
        ("self_attributes", {"encode_attributes", "decode_attributes"}),
        ("self_structure", {"encode_structure", "decode_structure"}),
        ("cross_attributes", {"encode_structure", "decode_attributes", "evidence"}),
        ("cross_structure", {"encode_attributes", "decode_structure"}),
        ("generator", {"encode_attributes", "encode_structure"}),
        ("discriminator", {"discriminator"}),
    ],
)
def test_each_term_trains_the_parts_that_the_paper_says(graph, term, modules):
    made = objective(graph)
    made.model(made.step(0).batch)[term].backward()
    weights = made.model.named_parameters()
    assert {k.split(".")[0] for k, w in weights if w.grad is not None and w.grad.any()} == modules


@pytest.mark.parametrize(
    ("setting", "terms"),
    [
        ("self_weight", {"self_attributes", "self_structure"}),
        ("cross_weight", {"cross_attributes", "cross_structure"}),
        ("adversary_weight", {"generator", "discriminator"}),
    ],
)
def test_each_ablation_removes_its_terms(graph, setting, terms):
    made = objective(graph, preset="paper", **{setting: 0})
    assert {name for name, term in made.model(made.step(0).batch).items() if term == 0} == terms
