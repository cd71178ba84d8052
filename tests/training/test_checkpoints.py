"""The checkpoints of other releases."""

from dataclasses import replace
from unittest.mock import patch

import pytest

import graphfill
from graphfill import InputError
from graphfill.training import checkpoints
from graphfill.training.checkpoints import Checkpoints

SETTINGS = {"max_steps": 6, "walks": 32, "context": 8, "device": "cpu", "cpus": 1}


def leave_unfinished(graph, out, format, **settings):
    """A run that ends after its checkpoint of step 4, whose weights have other names."""
    save = Checkpoints.save

    def saving(self, step, checkpoint):
        tensors = {f"{name}_then": tensor for name, tensor in checkpoint.tensors.items()}
        save(self, step, replace(checkpoint, tensors=tensors))
        if step == 4:
            raise KeyboardInterrupt

    with (
        patch.object(Checkpoints, "save", saving),
        patch.object(checkpoints, "FORMAT", format),
        pytest.raises(KeyboardInterrupt),
    ):
        graphfill.train(graph, out=out, checkpoint_every=0, **SETTINGS | settings)


def test_an_unfinished_run_of_an_earlier_release_starts_over(sets, tmp_path, caplog):
    leave_unfinished(sets, tmp_path, 2)
    run = graphfill.train(sets, out=tmp_path, **SETTINGS)
    assert caplog.text.count("Training starts over") == 1
    assert (run.metrics["resumed_from_step"], run.metrics["steps"]) == (0, 6)
    assert run.history == graphfill.train(sets, **SETTINGS).history
    assert not (tmp_path / "checkpoints").exists()


def test_an_earlier_releases_run_with_other_settings_is_left_as_it_is(sets, tmp_path, caplog):
    leave_unfinished(sets, tmp_path, 2, seed=1)
    before = set(tmp_path.glob("checkpoints/*"))
    assert graphfill.train(sets, out=tmp_path, **SETTINGS).metrics["resumed_from_step"] == 0
    assert "Training starts over" in caplog.text
    assert set(tmp_path.glob("checkpoints/*")) == before


def test_a_later_releases_checkpoint_is_refused(sets, tmp_path):
    leave_unfinished(sets, tmp_path, checkpoints.FORMAT + 1)
    with pytest.raises(InputError, match="Upgrade graphfill"):
        graphfill.train(sets, out=tmp_path, **SETTINGS)
