from importlib import import_module

import pytest

from tests.tiny import ROOT


@pytest.fixture
def module(monkeypatch):
    """Imports a benchmark's module."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module
