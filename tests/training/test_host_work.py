"""A training step that logs nothing reads nothing from the device."""

from contextlib import ExitStack

import pytest
import torch
from lightning import Callback

from pathmlm.decoding.search.trace import Trace
from pathmlm.training.optimizer import adamw
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.path.pairs import PathPairs
from tests.counting import counted
from tests.tiny import ROWS, write_rows

QUIET = "--trainer.log_every_n_steps", 4, "--trainer.max_steps", 4, "--trainer.val_check_interval", 4
QUIET += "--checkpoint.every_steps", 4


class SecondStep(Callback):
    """Counts from the start of the second step to the start of the third."""

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == trainer.accumulate_grad_batches:
            self.counting = ExitStack()
            self.counts = self.counting.enter_context(counted())
        elif index == 2 * trainer.accumulate_grad_batches:
            self.counting.close()


def waits_of(runs, *flags):
    run, step = runs.prepared("run", *QUIET, *flags), SecondStep()
    run.trainer.callbacks.append(step)
    run.train()
    assert step.counts.operations > 100
    return step.counts.waits


@pytest.fixture(params=["pairs", "full attention", "prefix_suffix"])
def flags(request, runs, tmp_path):
    if request.param == "prefix_suffix":
        rows = [{"text": row["references"][0]} for row in ROWS[:20]]
        runs.data = runs.validation = write_rows(tmp_path / "text.jsonl", rows)
        return "--objective.name", "prefix_suffix"
    return ("--model.attention", "full") if request.param == "full attention" else ("--objective.planner_weight", 1)


def test_fine_tuning_reads_nothing(runs, flags):
    assert waits_of(runs, *flags, "--data.micro_batch_size", 4) == []


def test_the_path_stage_reads_its_rollouts_once_with_the_masked_pass_queued_behind_them(runs, monkeypatch):
    flags, events = (*runs.path_stage(), "--path.likelihood", "path", "--path.reward", "chrf"), []
    flags += "--path.teacher.sources", 0
    for owner, name in ((PathPairs, "__init__"), (Stage, "losses"), (Trace, "beams")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, name=name, real=real: events.append(name) or real(*given))
    assert waits_of(runs, *flags) == ["numpy"]
    assert events[:6] == ["__init__", "losses", "beams"] * 2


def test_a_step_runs_on_the_meta_device(runs, flags):
    """There, reading any value raises, and so does mixing in a tensor of the CPU."""
    run, meta = runs.prepared("run", *QUIET, *flags), torch.device("meta")
    network = run.module.network
    (batch,) = run.stage.collator(8)(next(run.stage.steps(run.stage.splits.train)))
    network.train().to(meta)
    optimizer = adamw(network, run.config.optimizer, fused=False)
    run.module.loss(batch.to(meta)).backward()
    assert torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).is_meta
    optimizer.step()
    assert all(optimizer.state[weight]["exp_avg"].is_meta for weight in network.backbone.base_model.parameters())
