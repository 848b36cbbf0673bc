import pytest

from pathmlm.training.module import StageModule
from tests.training.runs import Runs


@pytest.fixture
def runs(tmp_path, tiny, cli):
    return Runs(tmp_path, tiny("bert", spread=0.05), cli)


class Crash(Exception):
    pass


@pytest.fixture
def at_step(monkeypatch):
    """Runs an action once, inside the given step."""

    def arrange(step, action):
        original, done = StageModule.training_step, []

        def training_step(self, batch, batch_idx):
            loss = original(self, batch, batch_idx)
            if self.global_step + 1 == step and not done:
                done.append(True)
                return action(loss)
            return loss

        monkeypatch.setattr(StageModule, "training_step", training_step)

    return arrange


@pytest.fixture
def crash(runs, at_step):
    def run(step, *flags):
        def fail(loss):
            raise Crash

        at_step(step, fail)
        with pytest.raises(Crash):
            runs.train("broken", *flags)

    return run
