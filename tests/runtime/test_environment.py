import os

import pytest

from graphfill.runtime.environment import environment, unimportable


def test_variables_are_restored_whoever_changed_them(monkeypatch):
    monkeypatch.setenv("TEST_CHANGED", "before")
    monkeypatch.setenv("TEST_REMOVED", "before")
    before = dict(os.environ)
    with pytest.raises(KeyError), environment({"TEST_CHANGED": "during", "TEST_NEW": "during"}):
        assert os.environ["TEST_CHANGED"] == os.environ["TEST_NEW"] == "during"
        os.environ["TEST_SET_INSIDE"] = os.environ.pop("TEST_REMOVED")
        raise KeyError
    assert dict(os.environ) == before


def test_a_module_is_unimportable_only_in_the_block():
    with unimportable("colorsys"), pytest.raises(ImportError):
        __import__("colorsys")
    assert __import__("colorsys")
