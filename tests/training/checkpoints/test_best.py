"""The best checkpoint is the best, and is what a run that asks for it gives."""

import pytest
import torch
from safetensors.torch import load_file

from pathmlm.model.io.checkpoint import read_checkpoint
from pathmlm.training.checkpoints import best
from tests.tiny import ROWS, write_rows

WORST = "--checkpoint.mode", "max", "--checkpoint.export", "best"
"""The loss falls, so the highest is the first validation's."""


def step_of(file):
    return read_checkpoint(file)["global_step"]


def test_exporting_a_run_takes_what_the_run_chose(runs, cli):
    model = runs.train("run", *WORST)
    cli("export", model.parent, runs.folder / "exported")
    assert step_of(model.parent / "checkpoints/best.ckpt") == 3
    torch.testing.assert_close(*(load_file(one / "model.safetensors") for one in (model, runs.folder / "exported")))


def test_scores_on_other_validation_rows_are_not_ranked_together(runs):
    folder = runs.train("run", *WORST, "--trainer.max_steps", 3).parent / "checkpoints"
    runs.validation = write_rows(runs.folder / "validation.jsonl", ROWS[:2])  # trained on, so with a lower loss
    runs.train("run", *WORST, "--trainer.max_steps", 6)
    assert (step_of(folder / "best.ckpt"), step_of(folder / "earlier-best-00000003.ckpt")) == (6, 3)


def test_a_kill_before_the_new_best_is_renamed_is_mended(runs, monkeypatch):
    rename, calls = best._name_by_rank, []

    def killed(*given):
        calls.append(given)
        if len(calls) == 2:
            raise OSError("killed")
        rename(*given)

    monkeypatch.setattr(best, "_name_by_rank", killed)
    with pytest.raises(SystemExit):
        runs.train("run", "--trainer.max_steps", 6)
    folder = runs.train("run", "--trainer.max_steps", 6).parent / "checkpoints"
    assert [(file.name, step_of(file)) for file in folder.glob("best*")] == [("best.ckpt", 6)]
