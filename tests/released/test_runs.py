"""A run that a release stopped half-way resumes with its own settings, whatever the defaults are now."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import pathmlm
from tests.released.commit_16a26fd import record as commit_16a26fd
from tests.released.commit_9337260 import record as commit_9337260

pytestmark = pytest.mark.oldest

RUNS = [(release, name) for release in (commit_9337260, commit_16a26fd) for name in release.RUNS]
NOISY_PAIRS = [(commit_9337260, "path"), (commit_16a26fd, "path")]
"""These learnt an order from noisy pairs, which the path stage does not do."""
ORDER_STAGE = commit_16a26fd, "order"
OF_THE_MACHINE = "train/tokens_per_second", "data_wait", "peak_memory_gb"


def each_of(runs):
    return pytest.mark.parametrize(("release", "name"), runs, ids=[f"{own.HERE.name}-{name}" for own, name in runs])


@pytest.fixture(params=["by_its_config", "by_its_command_twice"])
def commands(request, release, name, tmp_path):
    """Unpacks the run, and gives what takes it to its last step. A second start reads a checkpoint of this release."""
    shutil.copytree(release.HERE / "stored", tmp_path, dirs_exist_ok=True)
    if request.param == "by_its_config":
        workers = int((release, name) == RUNS[0])  # which may differ, and are slow to start
        return [["train", "--config", f"runs/{name}/config.yaml", "--data.workers", workers]]
    return [[*release.RUNS[name], "--trainer.max_steps", 4], release.RUNS[name]]


def metrics_in(text):
    rows = csv.DictReader(text.splitlines())
    return {(row["step"], key): float(v) for row in rows for key, v in row.items() if v and key not in OF_THE_MACHINE}


def exported_weights(run):
    return {key: value for file in run.glob("model/*.safetensors") for key, value in load_file(file).items()}


@each_of([run for run in RUNS if run not in (*NOISY_PAIRS, ORDER_STAGE)])
def test_it_reaches_the_same_metrics_and_weights(notes, commands, release, name):
    """Dropout is on, so this also needs the same masks in the same shapes."""
    run, expected = Path("runs", name), json.loads((release.HERE / "results.json").read_text())[name]
    for command in commands:
        assert "noisy pairs" not in notes(*command)
    ours, theirs = metrics_in((run / "metrics.csv").read_text()), metrics_in(expected["metrics"])
    assert {key: ours.get(key) for key in theirs} == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    weights = exported_weights(run)
    assert weights.keys() == expected["weights"].keys()
    tolerance = 2e-5 if release is commit_9337260 else 4e-6  # small beside a step at each one's learning rate
    for key, values in expected["weights"].items():
        assert weights[key].flatten()[-3:].tolist() == pytest.approx(values, abs=tolerance), key


@each_of(NOISY_PAIRS)
def test_an_order_from_noisy_pairs_is_kept_as_it_is_with_a_warning(notes, commands, release, name):
    run = Path("runs", name)
    stored = torch.load(run / "checkpoints/step-00000003.ckpt", weights_only=True)["state_dict"]
    head = {key.partition("heads.")[2]: value for key, value in stored.items() if "heads.order." in key}
    first, *_ = [notes(*command) for command in commands]
    assert ("6", "train/loss") in metrics_in((run / "metrics.csv").read_text())

    model = pathmlm.load(run / "model", device="cpu")
    default, learned, confidence = (
        [result.path for result in model.generate(release.SOURCES, steps=4, order=order)]
        for order in (None, "learned", "confidence")
    )
    assert default == learned != confidence
    exported = {key: value for key, value in exported_weights(run).items() if key.startswith("order.")}
    assert head and exported.keys() == head.keys()
    torch.testing.assert_close(exported, head, rtol=0, atol=0)
    assert "noisy pairs" in first


@each_of([ORDER_STAGE])
def test_the_order_stage_goes_on_as_the_preference_stage_and_keeps_all_its_weights(notes, release, name, tmp_path):
    shutil.copytree(release.HERE / "stored", tmp_path, dirs_exist_ok=True)
    stored = torch.load("runs/order/checkpoints/step-00000003.ckpt", weights_only=True)["state_dict"]
    for steps in (4, 6):
        assert "`stage: preference`" in notes(
            "train",
            "--config",
            shutil.copy(release.HERE / "stored/runs/order/config.yaml", "."),
            "--trainer.max_steps",
            steps,
        )
    weights = pathmlm.load("runs/order")._network.state_dict()
    final = torch.load("runs/order/checkpoints/step-00000006.ckpt", weights_only=True)["state_dict"]
    assert any("heads.order." in key for key in stored) and all(final[key].equal(stored[key]) for key in stored)
    assert weights["heads.value.slot_score.weight"].any()


def test_a_finished_run_goes_on_by_its_command_with_more_steps(cli, tmp_path):
    shutil.copytree(commit_16a26fd.HERE / "stored", tmp_path, dirs_exist_ok=True)
    cli("train", "--config", "runs/distilled/config.yaml")
    cli(*commit_16a26fd.RUNS["distilled"], "--trainer.max_steps", 8)
    assert ("8", "train/loss") in metrics_in(Path("runs/distilled/metrics.csv").read_text())


def test_a_setting_that_the_release_lacked_may_not_change_its_run(refused, tmp_path):
    shutil.copytree(commit_9337260.HERE / "stored", tmp_path, dirs_exist_ok=True)
    command = "train", "--config", "runs/path/config.yaml", "--path.teacher.model", "paths"
    assert "path.teacher.model: None -> paths" in refused(*command)
