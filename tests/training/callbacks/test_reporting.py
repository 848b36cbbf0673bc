"""metrics.csv, TensorBoard, samples and the dry run."""

import csv
import io
import re

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pathmlm.training.callbacks.loggers import MetricsFile
from tests.tiny import ROWS


def resaved(text, delimiter=",", decimal=".", encoding="utf-8-sig", **options):
    rows, saved = [[cell.replace(".", decimal) for cell in row] for row in csv.reader(text.splitlines())], io.StringIO()
    csv.writer(saved, delimiter=delimiter, **options).writerows(rows)
    return saved.getvalue().rstrip().encode(encoding)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"delimiter": ";", "decimal": ","},
        {"decimal": ","},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"quoting": 1},
    ],
)
@pytest.mark.parametrize("resumes", [True, False])
def test_a_metrics_file_that_a_spreadsheet_saved_loses_no_row(tmp_path, how, resumes):
    logger = MetricsFile(file := tmp_path / "metrics.csv")
    for step, metrics in ((1, {"a": 0.5}), (1, {"b": -2.5e-7}), (2, {"a": 1234.25})):
        logger.log_metrics(metrics, step)
    text = file.read_text()
    file.write_bytes(resaved(text, **how))
    if resumes:
        logger = MetricsFile(file)
        logger.rewind(2, expected=True)
    logger.log_metrics({"a": 3.0}, 3)
    assert file.read_text() == text + "3,3,\n"


def test_export_takes_the_cards_scores_from_such_a_file(runs, cli):
    card = (runs.train("run", "--trainer.max_steps", 1) / "README.md").read_text()
    file = runs.folder / "run/metrics.csv"
    file.write_bytes(resaved(file.read_text(), "\t", ",", "utf-16"))
    cli("export", "run", "again")
    assert "On held-out rows" in card and (runs.folder / "again/README.md").read_text() == card
    file.write_text("loss\n1\n")
    cli("export", "run", "unscored")
    assert "On held-out rows" not in (runs.folder / "unscored/README.md").read_text()


@pytest.mark.parametrize(("content", "note"), [(None, "is missing"), (b"loss\n1\n", "kept as metrics.1.csv")])
def test_a_run_goes_on_without_a_usable_metrics_file(runs, crash, notes, content, note):
    crash(6)
    file = runs.folder / "broken/metrics.csv"
    file.write_bytes(content) if content else file.unlink()
    assert note in notes(*runs.command("broken"))
    assert min(runs.metrics("broken"))[0] == 5
    assert not content or file.with_suffix(".1.csv").read_bytes() == content


def test_samples_and_settings_reach_the_terminal_and_tensorboard_and_change_nothing(runs, notes):
    said = notes(*runs.command("run", "--evaluation.samples", 2))
    assert said.count("source  ") == 2 * 3 and ROWS[7]["source"].split(",")[0].lower() in said
    folder = runs.folder / "run/tensorboard"
    assert yaml.safe_load((folder / "hparams.yaml").read_text())["data.global_batch_size"] == 8
    events = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in events.Tensors("validation/samples/text_summary")] == [3, 6, 8]
    assert b"optimizer.learning_rate" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert "source  " not in notes(*runs.command("silent", "--evaluation.samples", 0))
    runs.assert_same("run", "silent")


def test_a_dry_run_on_a_login_node_plans_for_the_gpus_that_it_lacks(runs, cli, refused):
    flags = *runs.path_stage(), "--config", "zero2", "--trainer.devices", 8, "--trainer.num_nodes", 2, "--dry_run"
    assert "number of devices (16)" in refused(*runs.command("run", *flags))
    printed = cli(*runs.command("run", *flags, "--data.global_batch_size", 64, "--data.micro_batch_size", 2))
    assert "16 devices × 2 passes × 2" in printed and re.search(r"Memory per device: about [\d.]+ GB", printed)
    assert "16 such devices need" in printed and not (runs.folder / "run").exists()
