"""Each call beyond a library's public interface: that it works, and what happens without it."""

import sys
from types import SimpleNamespace

import numba
import pytest
import torch

from graphfill import GraphfillError
from graphfill.ops import tiles, torch_internals
from graphfill.runtime import jit


def test_numba_compiles_without_reference_counts(monkeypatch):
    def first(array):
        return array[1:][0]

    for options, counts in ((jit.without_reference_counts(), False), ({}, True)):
        compiled = numba.njit(**options)(first)
        assert compiled(torch.arange(3).numpy()) == 1
        assert ("NRT_" in compiled.inspect_llvm(compiled.signatures[0])) == counts
    monkeypatch.setattr(jit, "CPUTargetOptions", object)
    assert jit.without_reference_counts() == {}


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="oneDNN only stands in for MKL")
def test_onednn_multiplies_and_torch_does_without_it(monkeypatch):
    left, right = torch.randn(9, 5), torch.randn(5, 7)
    torch.testing.assert_close(torch_internals.onednn_linear()(left, right.T), left @ right)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    monkeypatch.setattr(tiles, "onednn_linear", torch_internals.onednn_linear.__wrapped__)
    monkeypatch.setattr(tiles, "AVX512", True)
    assert tiles.onednn(left, right).equal(left @ right)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_bfloat16_probe_agrees_with_the_kernel(monkeypatch):
    with open("/proc/cpuinfo") as file:
        assert torch_internals.has_native_bfloat16() == ("avx512_bf16" in file.read())
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not torch_internals.has_native_bfloat16.__wrapped__()


def test_rays_constant_is_set_for_a_block_or_the_version_is_blamed(monkeypatch):
    ray = pytest.importorskip("ray")
    from graphfill.cluster.ray_internals import CONSTANTS, single_machine_mode

    constants = sys.modules[CONSTANTS]
    monkeypatch.setattr(constants, "ENABLE_RAY_CLUSTER", True)
    with single_machine_mode():
        assert not constants.ENABLE_RAY_CLUSTER
    assert constants.ENABLE_RAY_CLUSTER
    monkeypatch.delattr(constants, "ENABLE_RAY_CLUSTER")
    with (
        pytest.raises(GraphfillError, match=f"Ray {ray.__version__} has no"),
        single_machine_mode(),
    ):
        pass


def test_ray_trains_controller_is_found_or_the_version_is_blamed(monkeypatch):
    """tests/cluster aborts real runs through it."""
    context = pytest.importorskip("ray.train.v2._internal.execution.context")
    from graphfill.cluster import ray_internals

    assert "controller_actor" in context.TrainContext.__dataclass_fields__
    found = SimpleNamespace(controller_actor=SimpleNamespace(abort=None))
    monkeypatch.setattr(context, "get_train_context", lambda: found)
    assert ray_internals.train_controller() is found.controller_actor
    del found.controller_actor.abort
    with pytest.raises(GraphfillError, match="has no abort"):
        ray_internals.train_controller()
    monkeypatch.setattr(ray_internals, "TRAIN_CONTEXT", "ray.moved")
    with pytest.raises(GraphfillError, match=r"has no ray\.moved"):
        ray_internals.train_controller()


def test_ray_trains_unused_callbacks_are_dropped():
    torch_trainer = pytest.importorskip("ray.train.torch").TorchTrainer(lambda: None)
    from graphfill.cluster.ray_internals import drop_callbacks
    from graphfill.cluster.trainer import PRIVATE_UNUSED_CALLBACKS

    before = len(torch_trainer._create_default_callbacks())
    drop_callbacks(torch_trainer, PRIVATE_UNUSED_CALLBACKS)
    assert len(torch_trainer._create_default_callbacks()) == before - len(PRIVATE_UNUSED_CALLBACKS)
