"""A new run gets the defaults of the measured recipes, and a stored one keeps its own."""

import pytest
import transformers

from pathmlm.training.config.parsing import checked_arguments, parse
from tests.released.commit_16a26fd import record as commit_16a26fd


def settings(*flags):
    config = parse(checked_arguments(list(map(str, flags)))).config
    rates = config.optimizer.learning_rate, config.optimizer.head_learning_rate
    return config.model.dropout, config.objective.min_rate, *rates


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (0, 0, 1e-4, 2e-3)),
        ("--stage path", (0, 0.25, 2e-4, 2e-3)),
        ("--stage path --objective.weighting elbo", (0, 0, 2e-4, 2e-3)),
        (
            "--stage path --objective.min_rate 0 --optimizer.learning_rate 1e-4 --model.dropout null",
            (None, 0, 1e-4, 2e-3),
        ),
        ("--stage preference", (0, 0, 5e-5, 1e-3)),
    ],
)
def test_by_stage(flags, expected):
    assert settings(*flags.split()) == expected


def test_a_preference_run_keeps_its_reward():
    arguments = checked_arguments(["--stage", "preference"])
    assert parse(arguments).config.preference.reward == "rouge"
    assert parse(arguments, {"settings": {"preference.reward": "chrf"}}).config.preference.reward == "chrf"


@pytest.mark.parametrize(("architecture", "rate"), [("t5", 1e-3), ("gpt2", 3e-4), ("bart", 1e-4)])
def test_a_teachers_learning_rate_suits_its_architecture(tmp_path, architecture, rate):
    transformers.AutoConfig.for_model(architecture).save_pretrained(tmp_path)
    assert settings("--stage", "autoregressive", "--model.name", tmp_path)[2] == rate


def test_a_config_of_version_1_repeats_its_run_in_a_new_folder():
    config = commit_16a26fd.HERE / "stored/runs/distilled/config.yaml"
    assert settings("--config", config) == (None, 0, 1e-4, 1e-3)


def test_a_stored_config_that_names_a_removed_choice_still_opens(tmp_path, caplog):
    (tmp_path / "c.yaml").write_text("format_version: 1\nstage: path\npath: {noise: 0.5, teacher: {choice: rescore}}")
    assert parse(checked_arguments(["--config", str(tmp_path / "c.yaml")])).config.path.teacher.choice == "stored"
    assert "`rescore` no longer exists" in caplog.text


def test_a_path_run_keeps_its_steps():
    arguments = checked_arguments(["--stage", "path"])
    assert parse(arguments).config.path.steps is None
    assert parse(arguments, {"settings": {"path.steps": 4}}).config.path.steps == 4
