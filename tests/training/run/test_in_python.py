"""`pathmlm.train`, and the modules under a plain Lightning trainer."""

import os
import subprocess
import sys

import datasets
import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import pathmlm
from pathmlm.training import DataModule, FineTuneModule, PathModule
from tests.tiny import ROWS, assert_same_results

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Decodes(lightning.Callback):
    def on_validation_end(self, trainer, module):
        self.results = module.generate(["Oslo"], steps=2)

    def on_validation_epoch_end(self, trainer, module):
        module.log("distance", abs(trainer.global_step - 6.0))


@pytest.fixture
def config(runs):
    return {
        "run_dir": runs.folder / "python",
        "model": {"name": runs.model, "dropout": None},
        "data": {"global_batch_size": 8},
        "optimizer": {"learning_rate": 1e-3},
        "trainer": {"max_steps": 8, "val_check_interval": 3},
    }


@pytest.mark.oldest
def test_rows_train_as_their_file_does_and_a_callback_decodes(runs, config):
    callback = Decodes()
    lm = pathmlm.train(config, train=datasets.Dataset.from_list(ROWS[:7]), validation=ROWS[7:10], callbacks=[callback])
    runs.train("command")
    torch.testing.assert_close(runs.weights("python"), runs.weights("command"), rtol=0, atol=0)
    assert_same_results(callback.results, lm.generate(["Oslo"], steps=2))
    assert_same_results(pathmlm.train(config, ROWS[:7], ROWS[7:10]).generate("Oslo"), lm.generate("Oslo"))
    module = FineTuneModule.load_from_checkpoint(runs.checkpoints("python")[-1])
    assert_same_results(module.generate("Oslo"), lm.generate("Oslo"))


def test_a_callbacks_own_metric_can_choose_the_best(runs, config):
    pathmlm.train(config | {"checkpoint": {"best": "distance", "mode": "min"}}, ROWS[:7], ROWS[7:10], [Decodes()])
    assert torch.load(runs.folder / "python/checkpoints/best.ckpt", weights_only=True)["global_step"] == 6


def test_mistakes_are_named(config):
    for given, rows, message in (
        (config | {"optimiser": {"learning_rate": 1}}, ROWS, "Did you mean 'optimizer.learning_rate'"),
        (config, datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), "one split"),
        (config, [{"source": "a", "target": "b"}, {"source": "a"}], "row 2"),
        ("dmeo", ROWS, "Did you mean 'demo'"),
    ):
        with pytest.raises(pathmlm.InputError, match=message):
            pathmlm.train(given, rows)


@pytest.mark.oldest
@pytest.mark.parametrize("kind", [FineTuneModule, PathModule])
def test_a_plain_trainer_trains_as_the_command_does_saves_and_resumes(runs, config, kind):
    flags = runs.path_stage() if kind is PathModule else ()
    config |= {
        "model": {"name": runs.model, "dropout": None},
        "data": {"train": runs.data, "validation": runs.validation, "global_batch_size": 8},
    }
    config |= {"path": {"pairs": "random", "pair_every": 2}} if flags else {}
    runs.train("command", *flags, "--data.micro_batch_size", 4)

    def fit(**options):
        module, saving = kind(config), ModelCheckpoint("plain", monitor="validation/masked_loss", save_top_k=-1)
        trainer = lightning.Trainer(
            max_steps=8,
            accumulate_grad_batches=2,
            gradient_clip_val=1,
            callbacks=[saving, Decodes()],
            log_every_n_steps=1,
            **QUIET,
        )
        trainer.fit(module, datamodule=DataModule(config), **options)
        found, expected = trainer.callback_metrics, runs.metrics("command")
        for name in ("train/loss", "validation/masked_loss"):
            # The path stage's new heads start from other random weights.
            assert float(found[name]) == pytest.approx(expected[8, name], rel=0.01 if flags else 1e-5)
        return module, sorted(saving.best_k_models)

    module, files = fit()
    for loaded in (kind.load_from_checkpoint(files[-1]), pathmlm.load(files[-1]), fit(ckpt_path=files[0])[0]):
        assert_same_results(loaded.generate("Oslo", steps=2), module.generate("Oslo", steps=2))


def test_a_plain_trainer_needs_no_validation_and_its_checkpoint_is_not_resumed_by_ours(runs, config, refused):
    trainer = lightning.Trainer(max_steps=5, **QUIET)
    trainer.fit(FineTuneModule(config), datamodule=DataModule(config, train=ROWS[:3]))
    assert "plain Lightning trainer" in refused(
        *runs.command("run", "--resume", trainer.checkpoint_callback.best_model_path)
    )


SCRIPT = """
import sys, lightning, pathmlm
from pathmlm.training import DataModule, FineTuneModule
config = {{"run_dir": "script", "model": {{"name": "{0.model}", "dropout": 0}}, "optimizer": {{"learning_rate": 1e-3}}}}
config["data"] = {{"train": "{0.data}", "validation": "{0.validation}", "global_batch_size": 8}}
config["objective"] = {{"name": lambda tokens, rng: rng.random(len(tokens)) < 0.5}}
hardware = {{"max_steps": 4, "accelerator": "cpu", "devices": int(sys.argv[1])}}
if sys.argv[2] == "plain":
    lightning.Trainer(**hardware, logger=False).fit(lm := FineTuneModule(config), datamodule=DataModule(config))
else:
    lm = pathmlm.train(config | {{"run_dir": sys.argv[1], "trainer": hardware}})
print(f" score={{lm.generate('Oslo', steps=1)[0].score:.3f}} ")
"""


@pytest.mark.parametrize("runner", ["ours", pytest.param("plain", marks=pytest.mark.full)])
def test_a_script_with_its_own_masking_gives_every_rank_the_model_of_one_process(runs, runner):
    (runs.folder / "script.py").write_text(SCRIPT.format(runs))
    environment = {name: value for name, value in os.environ.items() if "RANK" not in name}
    outputs = (
        subprocess.check_output([sys.executable, "script.py", n, runner], text=True, env=environment) for n in "12"
    )
    one, two = ([word for word in output.split() if word.startswith("score=")] for output in outputs)
    assert one and two == one * 2
