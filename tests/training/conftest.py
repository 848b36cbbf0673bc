import pytest

from tests.training.runs import Runs


@pytest.fixture
def runs(tmp_path, tiny, cli):
    return Runs(tmp_path, tiny("bert", spread=0.05), cli)
