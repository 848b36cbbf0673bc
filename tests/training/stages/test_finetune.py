import csv
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

import pathmlm
from pathmlm.model.architectures import layers
from pathmlm.model.io.checkpoint import stored_usage
from pathmlm.model.io.folder import INT8_FILE
from pathmlm.training.module import StageModule
from tests.tiny import ROWS, write_rows


def test_a_tiny_model_learns_its_data_and_generates_it(runs, tmp_path):
    pairs = [{"source": row["source"], "target": row["references"][i]} for i, row in enumerate(ROWS[:4])]
    runs.data = runs.validation = write_rows(tmp_path / "pairs.jsonl", pairs)
    flags = "--trainer.max_steps", 250, "--optimizer.learning_rate", 0.006, "--optimizer.head_learning_rate", 0.02
    model = runs.train("run", *flags, "--checkpoint.every_steps", 500, "--trainer.val_check_interval", 500)
    texts = [result.text for result in pathmlm.load(model).generate([pair["source"] for pair in pairs], steps=4)]
    assert [text.replace(" ", "") for text in texts] == [pair["target"].lower().replace(" ", "") for pair in pairs]


def test_the_run_folder(runs):
    folder = runs.train("run").parent
    assert {path.name for path in folder.iterdir()} == {
        "checkpoints",
        "config.yaml",
        "metrics.csv",
        "model",
        "tensorboard",
    }
    assert [path.name for path in runs.checkpoints("run")] == ["step-00000006.ckpt", "step-00000008.ckpt"]
    assert list((folder / "tensorboard").glob("events.*"))
    first = next(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))
    assert float(first["train/tokens_per_second"]) > 0 and 0 < float(first["data_wait"]) < 1
    assert 0.1 < float(first["peak_memory_gb"]) < 100
    assert [step for step, name in runs.metrics("run") if name == "train/loss"] == list(range(1, 9))
    assert [step for step, name in runs.metrics("run") if name == "validation/masked_loss"] == [3, 6, 8]


def test_a_logged_step_has_its_own_values_however_seldom_steps_are_logged(runs):
    runs.train("each")
    runs.train("seldom", "--trainer.log_every_n_steps", 5)
    logged = {key: value for key, value in runs.metrics("each").items() if key[0] in (5, 8) or "validation" in key[1]}
    assert runs.metrics("seldom") == logged


def test_running_out_of_memory_names_the_setting_to_lower(runs, refused, monkeypatch):
    monkeypatch.setattr(StageModule, "loss", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "data.micro_batch_size below 8" in refused(*runs.command("run"))


def test_the_saved_config_repeats_the_run_and_the_seed_changes_it(runs, cli):
    config = runs.train("first").parent / "config.yaml"
    cli("train", "--config", config, "--run_dir", runs.folder / "again")
    cli("train", "--config", config, "--run_dir", runs.folder / "other", "--seed", 1)
    assert runs.metrics("again") == runs.metrics("first") != runs.metrics("other")


@pytest.mark.parametrize("weighting", ["mean", "elbo"])
def test_accumulation_equals_the_large_batch(runs, tiny, weighting):
    runs.model = tiny("bert", spread=0.05, dropout=0.0)
    runs.train("whole", "--objective.weighting", weighting)
    runs.train("parts", "--objective.weighting", weighting, "--data.micro_batch_size", 2)
    assert runs.metrics("parts") == pytest.approx(runs.metrics("whole"), rel=1e-4)
    torch.testing.assert_close(runs.weights("parts"), runs.weights("whole"), atol=2e-5, rtol=0)


def test_dropout_is_on_in_training_and_off_in_validation_whose_masks_are_fixed(runs, tiny):
    still = "--optimizer.learning_rate", 0, "--optimizer.head_learning_rate", 0
    runs.train("with", *still)
    runs.model = tiny("bert", spread=0.05, dropout=0.0)
    runs.train("without", *still)
    runs.train("reseeded", *still, "--seed", 5)
    with_dropout, without = runs.metrics("with"), runs.metrics("without")
    assert all(with_dropout[step, "train/loss"] != without[step, "train/loss"] for step in range(1, 9))
    losses = {
        runs.metrics(run)[step, "validation/masked_loss"] for run in ("with", "without", "reseeded") for step in (3, 8)
    }
    assert len(losses) == 1


def test_gradients_are_clipped(runs):
    runs.train("clipped", "--trainer.gradient_clip_val", "1e-12", "--optimizer.weight_decay", 0)
    before, after = load_file(Path(runs.model) / "model.safetensors"), runs.weights("clipped")
    assert runs.metrics("clipped")[1, "train/gradient_norm"] > 0.1
    torch.testing.assert_close({key: after[key] for key in before}, before, atol=1e-6, rtol=0)


def test_frozen_layers_stay_with_all_below_them(runs, refused):
    runs.train("run", "--model.freeze_layers", 1)
    before, after = load_file(Path(runs.model) / "model.safetensors"), runs.weights("run")
    below = {key for key in before if key.startswith(("bert.embeddings.", "bert.encoder.layer.0."))}
    assert {key for key in before if before[key].equal(after[key])} == below
    assert "must leave one of the model's 3 layers" in refused(*runs.command("all", "--model.freeze_layers", 3))


@pytest.mark.parametrize("architecture", ["roberta", "modernbert", "distilbert"])
def test_a_shortened_model_keeps_its_lowest_layers_and_opens_in_transformers(runs, tiny, architecture):
    runs.model = tiny(architecture)
    folder = runs.train("run", "--model.keep_layers", 2, "--model.freeze_layers", 1)
    whole, short = (layers(AutoModelForMaskedLM.from_pretrained(name)) for name in (runs.model, folder))
    assert len(short) == 2 < len(whole)
    assert all(map(torch.equal, short[0].parameters(), whole[0].parameters()))
    opened = pathmlm.load(folder), pathmlm.load(next((folder.parent / "checkpoints").glob("step-*8.ckpt")))
    assert len({lm.generate("Oslo", steps=2)[0].score for lm in opened}) == 1


def test_layers_that_cannot_be_kept_are_refused(runs, tiny, refused):
    assert "the model has only 3" in refused(*runs.command("more", "--model.keep_layers", 4))
    assert "keeps the model's layers" in refused(
        *runs.command("late", "--model.keep_layers", 2, "--stage", "preference")
    )
    runs.model = tiny("albert")
    assert "cannot shorten a model of the type albert" in refused(*runs.command("shared", "--model.keep_layers", 1))


def test_targets_skip_the_same_layers_in_checkpoints_and_later_runs(runs, refused):
    folder = runs.train("run", "--model.target_layers", 2, "--model.activation_checkpointing", "true")
    opened = pathmlm.load(folder), pathmlm.load(runs.checkpoints("run")[-1])
    assert len({lm.generate("Oslo", steps=2)[0].score for lm in opened}) == 1
    runs.train("again", "--model.target_layers", 2)
    runs.assert_close("run", "again")
    assert "at most its 3 layers" in refused(*runs.command("more", "--model.target_layers", 4))
    runs.model = folder
    later = runs.prepared("later").module.network
    assert later.layout.skipped_layers == [1]
    for flags in (("--model.target_layers", 3), ("--model.keep_layers", 2), ("--model.attention", "full")):
        assert "skip layers, so it keeps" in refused(*runs.command("other", *flags))


def test_export_stores_int8_weights_where_the_architecture_has_them(runs, tiny, cli, refused):
    runs.train("run", "--trainer.max_steps", 1)
    cli("export", "run", "small", "--int8")
    assert stored_usage("small").int8 and (runs.folder / "small" / INT8_FILE).exists()
    assert not (runs.folder / "run/model" / INT8_FILE).exists()
    runs.model = tiny("deberta-v2")
    runs.train("other", "--trainer.max_steps", 1)
    assert "int8 needs an architecture" in refused("export", "other", "none", "--int8")
    assert not (runs.folder / "none").exists()


def test_frozen_embeddings_stay(runs):
    runs.train("run", "--model.freeze_embeddings", "true")
    before, after = load_file(Path(runs.model) / "model.safetensors"), runs.weights("run")
    assert [key for key in before if before[key].equal(after[key])] == ["bert.embeddings.word_embeddings.weight"]


@pytest.mark.parametrize(
    ("architecture", "flags", "attention"),
    [
        ("deberta-v2", (), "full"),
        ("roberta", ("--model.attention", "full", "--objective.name", "bert"), "full"),
        ("modernbert", ("--trainer.precision", "bf16-mixed", "--model.activation_checkpointing", "true"), "prefix"),
    ],
)
def test_other_models_and_options_train(runs, tiny, architecture, flags, attention):
    runs.model = tiny(architecture)
    model = runs.train("run", *flags)
    assert json.loads((model / "pathmlm.json").read_text())["attention"] == attention
    assert runs.metrics("run")[8, "validation/masked_loss"] < runs.metrics("run")[3, "validation/masked_loss"]
    assert pathmlm.load(model, precision="bf16").generate("Oslo", steps=2)[0].passes == 2


def test_plain_text_trains_with_full_attention_and_no_length_head(runs, tmp_path):
    runs.data = runs.validation = write_rows(
        tmp_path / "text.jsonl", [{"text": text} for text in ROWS[0]["references"]]
    )
    manifest = json.loads((runs.train("run") / "pathmlm.json").read_text())
    assert manifest == {"format_version": 3, "layout": "text", "attention": "full", "heads": []}


def test_epochs_and_held_out_sources(runs):
    flags = "--data.holdout", 3, "--data.validation", "null", "--trainer.max_steps", -1, "--trainer.max_epochs", 2
    held = (runs.train("run", *flags).parent / "holdout.jsonl").read_text().splitlines()
    assert len(held) == 3 and all(json.loads(line) in ROWS[:7] for line in held)
    assert max(step for step, name in runs.metrics("run") if name == "validation/masked_loss") == 2 * 16 / 8


def test_flags_alone_are_enough(runs, cli):
    """No validation data, and the default length of three epochs."""
    cli("train", "--model.name", runs.model, "--data.train", runs.data, "--run_dir", runs.folder / "run")
    assert {step for step, _ in runs.metrics("run")} == {1, 2, 3}


def test_another_logger_gets_the_metrics_and_the_settings(runs):
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": str(runs.folder / "logs")}}
    runs.train("run", "--trainer.logger", json.dumps(logger))
    assert "validation/masked_loss" in next(runs.folder.glob("logs/*/*/metrics.csv")).read_text()
    assert "data.global_batch_size: 8" in next(runs.folder.glob("logs/*/*/hparams.yaml")).read_text()


def test_the_model_card_has_a_recipe_that_repeats_the_run(runs, cli):
    card = (runs.train("run") / "README.md").read_text()
    (runs.folder / "recipe.yaml").write_text(card.partition("```yaml\n")[2].partition("```")[0])
    cli("train", "--config", runs.folder / "recipe.yaml", "--run_dir", runs.folder / "again")
    runs.assert_same("again", "run")
    assert "pathmlm.load(" in card


def test_a_dry_run_shows_what_would_happen_and_writes_no_run(runs, cli):
    printed = cli(*runs.command("run", "--dry_run", "--data.max_length", 20, "--data.truncate", "true"))
    assert all(
        part in printed for part in ("[CLS]", "[MASK]", "median", "are over 20 tokens", "8 steps of 8", "One step took")
    )
    assert not (runs.folder / "run").exists()


def test_from_random_weights_prefix_suffix_learns_to_continue_a_text_and_to_end_it(runs, tmp_path):
    text = "expect rain in oslo on monday"
    runs.data = runs.validation = write_rows(tmp_path / "text.jsonl", [{"text": text}] * 2)
    flags = "--model.from_scratch", "{num_hidden_layers: 1}", "--objective.name", "prefix_suffix", "--model.dropout", 0
    flags += "--trainer.max_steps", 100, "--trainer.val_check_interval", 500, "--checkpoint.every_steps", 500
    model = runs.train("run", *flags, "--optimizer.learning_rate", 0.01)
    assert json.loads((model / "config.json").read_text())["num_hidden_layers"] == 1
    (result,) = pathmlm.load(model).generate("expect rain", block=2, steps=2, paths=2)
    assert result.text == "in oslo on monday" and result.passes == 3 * 3
