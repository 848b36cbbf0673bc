import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import pathmlm
from pathmlm.cli import main
from pathmlm.model.io.checkpoint import network_of, read_checkpoint
from tests.tiny import ROWS, write_rows


def assert_equals_unbroken(runs, name, *flags):
    runs.train("unbroken", *flags)
    torch.testing.assert_close(runs.weights(name), runs.weights("unbroken"), rtol=0, atol=0)
    assert runs.metrics(name) == runs.metrics("unbroken")


@pytest.mark.parametrize("step", [2, 4, 6, 7])
def test_a_crashed_run_resumes_bit_for_bit(runs, crash, step):
    crash(step, "--data.micro_batch_size", 4)
    runs.train("broken", "--data.micro_batch_size", 4)
    assert_equals_unbroken(runs, "broken", "--data.micro_batch_size", 4)


@pytest.mark.parametrize(("number", "step"), [(signal.SIGTERM, 5), (signal.SIGINT, 3)])
def test_a_signal_saves_the_step_and_exits(runs, at_step, number, step):
    at_step(step, lambda loss: os.kill(os.getpid(), number) or loss)
    with pytest.raises(SystemExit):
        runs.train("broken")
    assert runs.checkpoints("broken")[-1].name == f"step-{step:08d}.ckpt"
    assert not (runs.folder / "broken/model").exists()
    runs.train("broken")
    assert_equals_unbroken(runs, "broken")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(runs, crash, capsys):
    crash(6)
    newest = runs.checkpoints("broken")[-1]
    newest.write_bytes(newest.read_bytes()[:5000])
    main([str(word) for word in runs.command("broken")])
    assert "step-00000004.ckpt is damaged" in capsys.readouterr().err
    assert_equals_unbroken(runs, "broken")


def test_a_non_finite_loss_stops_before_it_is_saved(runs, at_step, refused):
    at_step(4, lambda loss: loss * torch.nan)
    assert "not finite at step 4" in refused(*runs.command("run"))
    assert [path.name for path in runs.checkpoints("run")] == ["step-00000002.ckpt"]


def test_a_non_finite_loss_on_a_step_that_logs_nothing_is_not_saved_either(runs, at_step, refused):
    at_step(3, lambda loss: loss * torch.nan)
    flags = "--trainer.log_every_n_steps", 100, "--trainer.val_check_interval", 100
    assert "not finite at step 3" in refused(*runs.command("run", *flags))
    assert [path.name for path in runs.checkpoints("run")] == ["step-00000002.ckpt"]


def test_a_last_step_that_breaks_the_model_is_no_success(runs, refused):
    flags = "--optimizer.learning_rate", "1e30", "--trainer.max_steps", 1
    assert "not finite at step 1" in refused(*runs.command("validated", *flags))
    assert "not exported" in refused(*runs.command("blind", *flags, "--data.validation", "null"))
    assert not list(runs.folder.glob("*/model")) and not runs.checkpoints("validated")
    for flags in ((), ("--paths", 3, "--proposals", "windows"), ("--top_k", 3)):
        assert "predicts NaN" in refused("generate", runs.folder / "blind", "--prompt", "Oslo", *flags)
    with pytest.raises(pathmlm.InputError, match="predicts NaN"):
        pathmlm.load(runs.folder / "blind").score("Oslo", " rain")


def test_changed_settings_or_data_are_refused_with_the_differences(runs, crash, refused):
    crash(4)
    config = (runs.folder / "broken/config.yaml").read_text()
    message = refused(*runs.command("broken", "--seed", 3, "--data.global_batch_size", 4))
    assert "seed: 0 -> 3" in message and "data.global_batch_size: 8 -> 4" in message
    write_rows(runs.folder / "train.jsonl", ROWS[1:8])
    assert "training data" in refused(*runs.command("broken"))
    assert (runs.folder / "broken/config.yaml").read_text() == config


def test_another_micro_batch_size_may_resume(runs, crash, tiny):
    runs.model = tiny("bert", spread=0.05, dropout=0.0)
    crash(6)
    runs.train("broken", "--data.micro_batch_size", 2)
    runs.train("unbroken")
    assert runs.metrics("broken") == pytest.approx(runs.metrics("unbroken"), rel=1e-4)


def test_a_finished_run_is_never_overwritten(runs, refused):
    weights = runs.train("run") / "model.safetensors"
    written = weights.stat().st_mtime_ns
    assert runs.train("run") == weights.parent
    assert "Raise trainer.max_steps" in refused(*runs.command("run", "--trainer.max_steps", 4))
    assert "seed: 0 -> 1" in refused(*runs.command("run", "--seed", 1))
    assert weights.stat().st_mtime_ns == written


def test_a_run_that_died_before_writing_its_model_writes_it(runs):
    model, weights = runs.train("run"), runs.weights("run")
    shutil.rmtree(model)
    runs.train("run")
    torch.testing.assert_close(runs.weights("run"), weights, rtol=0, atol=0)


def test_a_running_run_and_a_strangers_folder_are_left_alone(runs, crash, refused):
    crash(4)
    with FileLock(runs.folder / "broken/checkpoints/.lock"):
        assert "another process" in refused(*runs.command("broken"))
    assert "not a run" in refused(*runs.command("."))


def test_branching_continues_from_the_chosen_checkpoint_with_the_first_schedule(runs):
    runs.train("first")
    runs.train("branch", "--resume", runs.checkpoints("first")[0], "--trainer.max_steps", 11)
    first, branch = runs.metrics("first"), runs.metrics("branch")
    assert min(step for step, _ in branch) == 7
    assert branch[8, "train/loss"] == first[8, "train/loss"]
    assert branch[11, "train/learning_rate"] == pytest.approx(0.05e-3)


def test_export_gives_the_runs_model_from_the_checkpoint_alone(runs, cli, refused):
    model = runs.train("run")
    checkpoint = shutil.move(runs.checkpoints("run")[-1], runs.folder / "moved.ckpt")
    cli("export", checkpoint, runs.folder / "exported/model")
    torch.testing.assert_close(runs.weights("exported"), runs.weights("run"), rtol=0, atol=0)
    assert cli("generate", runs.folder / "exported/model", "--prompt", "Oslo") == cli(
        "generate", model, "--prompt", "Oslo"
    )
    assert "already exists" in refused("export", checkpoint, model)
    assert "not a checkpoint" in refused("export", runs.data, runs.folder / "new")


def test_the_best_checkpoint_outlives_pruning_and_a_crash(runs, crash):
    flags = "--optimizer.learning_rate", 0.2, "--trainer.val_check_interval", 1, "--checkpoint.keep", 1
    crash(8, *flags)
    runs.train("broken", *flags)
    losses = {step: value for (step, name), value in runs.metrics("broken").items() if name == "validation/masked_loss"}
    best = torch.load(runs.folder / "broken/checkpoints/best.ckpt", weights_only=True)
    assert best["global_step"] == min(losses, key=losses.get) < 7


def test_one_changed_byte_counts_as_damage(runs, refused):
    runs.train("run")
    newest = runs.checkpoints("run")[-1]
    content = bytearray(newest.read_bytes())
    weight = torch.load(newest, weights_only=True)["state_dict"]["backbone.cls.predictions.bias"]
    content[content.index(weight.numpy().tobytes()) + 9] ^= 1
    newest.write_bytes(content)
    assert "wrong checksum" in refused("export", newest, runs.folder / "new")


def test_generate_takes_a_run_folder_finished_or_not_and_a_checkpoint(runs, crash, cli):
    crash(6)
    model = runs.train("whole", "--checkpoint.keep", 9)

    def text(name):
        return cli("generate", name, "--prompt", "Oslo")

    assert text(runs.folder / "broken") == text(runs.checkpoints("whole")[1]) != text(model) == text(model.parent)


@pytest.mark.oldest
def test_lora_trains_only_adapters_and_heads_resumes_and_is_merged_on_export(runs, crash):
    flags = "--model.lora_rank", 2, "--optimizer.learning_rate", 0.02
    crash(6, *flags)
    model = runs.train("broken", *flags)
    assert_equals_unbroken(runs, "broken", *flags)
    before, after = load_file(Path(runs.model) / "model.safetensors"), load_file(model / "model.safetensors")
    changes = {name: after[name] - before[name] for name in after if not after[name].equal(before[name])}
    assert len(changes) == 3 * 6 and {int(torch.linalg.matrix_rank(c, atol=1e-5)) for c in changes.values()} == {2}
    apart = network_of(read_checkpoint(runs.checkpoints("broken")[-1]), merge=False)
    assert pathmlm.load(model).score("Oslo", " sun") == pytest.approx(
        pathmlm.PathMLM(apart).score("Oslo", " sun"), abs=1e-4
    )


def test_a_missing_extra_says_what_to_install(runs, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    assert "pathmlm[lora]" in refused(*runs.command("run", "--model.lora_rank", 2))
    assert "pathmlm[deepspeed]" in refused(*runs.command("run", "--trainer.strategy", "deepspeed_stage_2"))
