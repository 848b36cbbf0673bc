"""What comes after a first run: more steps, branches, and the best checkpoints."""

import json
import shlex
import shutil
import threading

import pytest
import torch
from safetensors.torch import load_file

from pathmlm.training.callbacks.checkpointing import Checkpointing
from tests.tiny import ROWS, write_rows

LONGER = "--trainer.max_steps", 12
EARLY = {
    "class_path": "EarlyStopping",
    "init_args": {"monitor": "validation/masked_loss", "patience": 1, "min_delta": 9},
}


def weights_of(file):
    return torch.load(file, weights_only=True)["state_dict"]["backbone.cls.predictions.bias"]


def exported(folder):
    return load_file(folder / "model.safetensors")["cls.predictions.bias"]


def test_a_finished_run_continues_and_keeps_its_model_until_the_new_one_is_whole(runs, crash, notes):
    model, first = runs.train("broken"), runs.weights("broken")
    crash(12, *LONGER)
    torch.testing.assert_close(runs.weights("broken"), first, rtol=0, atol=0)
    assert "earlier model" in notes("generate", model.parent, "--prompt", "Oslo")
    said = notes(*runs.command("broken", *LONGER))
    assert "from 5e-05 to 5e-05" in said and "schedule_steps 12" in said and "schedule_start 10" in said
    runs.train("unbroken", *LONGER, "--optimizer.schedule_steps", 8)
    torch.testing.assert_close(runs.weights("broken"), runs.weights("unbroken"), rtol=0, atol=0)
    assert "already finished" in notes(*runs.command("broken", *LONGER))
    assert not list(model.parent.glob(".*"))


def test_a_continued_run_that_died_before_its_export_does_not_pass_off_the_earlier_model(runs, monkeypatch):
    model = runs.train("run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pathmlm.training.run.run.export", lambda *_: 1 / 0)
        runs.train("run", *LONGER)
    runs.train("run", *LONGER)
    assert exported(model).equal(weights_of(runs.checkpoints("run")[-1]))


def test_the_advised_flags_stretch_and_restart_the_schedule(runs):
    runs.train("first")
    for name, flag, value in (("stretched", "steps", 12), ("restarted", "start", 8)):
        runs.train(name, *LONGER, "--resume", runs.folder / "first", f"--optimizer.schedule_{flag}", value)
    assert runs.metrics("stretched")[9, "train/learning_rate"] == pytest.approx(1e-3 * (1 - 0.95 * 7 / 11))
    rates = [runs.metrics("restarted")[step, "train/learning_rate"] for step in (9, 11)]
    assert rates == pytest.approx([1e-3, 1e-3 * (1 - 0.95 / 2)])


@pytest.mark.parametrize("streamed", [(), ("--data.streaming", "true", "--data.shuffle_window", 3)])
def test_a_branch_may_change_optimiser_objective_and_data_and_then_resumes_exactly(runs, crash, notes, streamed):
    runs.train("first", *streamed)
    runs.data, origin = write_rows(runs.folder / "other.jsonl", ROWS[20:27]), runs.checkpoints("first")[0]
    flags = *streamed, *LONGER, "--resume", origin, "--optimizer.learning_rate", 0.002, "--objective.min_rate", 0.5
    flags += "--data.global_batch_size", 4
    said = notes(*runs.command("unbroken", *flags))
    assert f"{origin} at step 6" in said and "learning_rate: 0.001 -> 0.002" in said and "from the beginning" in said
    record = json.loads((runs.folder / "unbroken/branch.json").read_text())
    assert (record["checkpoint"], record["changes"]["objective.min_rate"]) == (str(origin), [0, 0.5])
    assert record["changes"]["data.train"][1] == runs.data
    crash(10, *flags)
    shutil.rmtree(runs.folder / "first")
    runs.train("broken", *flags)
    runs.assert_same("broken", "unbroken")


def test_a_branch_with_another_batch_size_goes_on_with_the_next_example(runs):
    still = "--optimizer.learning_rate", 0, "--optimizer.head_learning_rate", 0, "--model.dropout", 0
    runs.train("small", *still, "--data.global_batch_size", 4, *LONGER)
    runs.train("large", *still, "--trainer.max_steps", 4)
    runs.train("branch", *still, "--resume", runs.folder / "large", "--data.global_batch_size", 4)
    assert runs.metrics("branch")[5, "train/loss"] == pytest.approx(runs.metrics("small")[9, "train/loss"])


def test_a_branch_need_name_only_what_it_changes_but_not_the_model(runs, cli, refused):
    runs.train("first")
    branch = "train", "--resume", runs.checkpoints("first")[0], "--run_dir", runs.folder / "branch"
    assert "--model.name" in refused(*branch, "--model.lora_rank", 2)
    cli(*branch, "--optimizer.learning_rate", 0.01)
    found, first = runs.metrics("branch"), runs.metrics("first")
    assert found[7, "train/loss"] == first[7, "train/loss"]
    assert found[7, "train/learning_rate"] == pytest.approx(10 * first[7, "train/learning_rate"])
    shutil.rmtree(runs.folder / "first")
    cli(*branch, "--optimizer.learning_rate", 0.01, *LONGER)
    assert (12, "train/loss") in runs.metrics("branch")


@pytest.mark.parametrize("rate", ["1e-3", "1e30"])
def test_the_advice_after_divergence_is_a_command_that_works(runs, at_step, refused, cli, rate):
    if rate == "1e-3":
        at_step(7, lambda loss: loss * torch.nan)
    message = refused(*runs.command("my run", "--optimizer.learning_rate", rate))
    assert ("step-00000004.ckpt" in message) == (rate == "1e-3")  # step 6's weights gave that loss
    cli(*shlex.split(message.splitlines()[1])[1:])
    assert (8, "validation/masked_loss") in runs.metrics("my run-2")


@pytest.mark.parametrize(("metric", "mode", "sign"), [("masked_loss", "auto", 1), ("train/gradient_norm", "max", -1)])
def test_the_best_are_kept_through_a_crash_and_their_average_is_exported(runs, crash, cli, metric, mode, sign):
    flags = "--optimizer.learning_rate", 0.2, "--trainer.val_check_interval", 1, "--checkpoint.keep_best", 3
    flags += "--checkpoint.best", metric, "--checkpoint.mode", mode
    crash(6, *flags)
    model = runs.train("broken", *flags, "--checkpoint.export", "average")
    values = {
        step: sign * v for (step, name), v in runs.metrics("broken").items() if name in (metric, f"validation/{metric}")
    }
    first, *others = sorted(values, key=values.get)[:3]
    files = [model.parent / "checkpoints" / name for name in ("best.ckpt", *(f"best-{s:08d}.ckpt" for s in others))]
    assert set(model.parent.glob("checkpoints/best*")) == set(files)
    assert torch.load(files[0], weights_only=True)["global_step"] == first
    torch.testing.assert_close(exported(model), torch.stack(list(map(weights_of, files))).mean(0))
    cli("export", *files, runs.folder / "mean")
    assert exported(runs.folder / "mean").equal(exported(model))
    assert exported(runs.train("best", *flags, "--checkpoint.export", "best")).equal(weights_of(files[0]))


def test_checkpoints_of_different_models_are_not_averaged(runs, tiny, refused):
    runs.train("one", "--trainer.max_steps", 1)
    runs.train("other", "--trainer.max_steps", 1, "--model.name", tiny("roberta"))
    assert "another model" in refused("export", runs.folder / "one", runs.folder / "other", "mean")


def test_early_stopping_says_why_and_the_run_counts_as_finished(runs, notes, refused):
    command = runs.command("run", "--trainer.callbacks", json.dumps([EARLY]))
    said = notes(*command)
    assert "Stopped early, at step 6 of 8" in said and "validation/masked_loss did not improve" in said
    shutil.rmtree(runs.folder / "run/model")
    notes(*command)
    assert runs.checkpoints("run")[-1].name == "step-00000006.ckpt" and (runs.folder / "run/model").exists()
    wrong = json.dumps([EARLY]).replace("validation/masked_loss", "val_loss")
    assert "unknown metric to monitor" in refused(*runs.command("other", "--trainer.callbacks", wrong))


def test_checkpoints_by_the_clock_and_in_the_background_hold_their_own_step(runs, monkeypatch):
    """Each is written only once the next step has changed the weights."""
    keep = "--checkpoint.keep", 9, "--checkpoint.every_steps", 100, "--checkpoint.every_minutes", "1e-9"
    runs.train("waiting", *keep, "--checkpoint.background", "false")
    write, finish, stepped = Checkpointing._write, Checkpointing._finish_writing, threading.Semaphore(0)
    monkeypatch.setattr(Checkpointing, "_write", lambda *given: stepped.acquire(timeout=60) and write(*given))
    monkeypatch.setattr(
        Checkpointing, "_finish_writing", lambda own, trainer: (own.writing and stepped.release(), finish(own, trainer))
    )
    runs.train("background", *keep)
    pairs = list(zip(runs.checkpoints("waiting"), runs.checkpoints("background"), strict=True))
    assert len(pairs) == 8
    for one, other in ([torch.load(file, weights_only=True) for file in pair] for pair in pairs):
        for part in ("state_dict", "optimizer"):
            torch.testing.assert_close(one[part], other[part], rtol=0, atol=0)
