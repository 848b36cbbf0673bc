"""What the first release stored opens whole, and gives what that release computed from it."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import pathmlm
from tests.released import record

EXPECTED = json.loads((record.HERE / "results.json").read_text())
pytestmark = pytest.mark.oldest


@pytest.fixture(autouse=True)
def stored(cli, tmp_path):
    shutil.copytree(record.HERE / "stored", tmp_path, dirs_exist_ok=True)


def test_texts_paths_and_scores_are_the_same_for_every_order_method_and_scorer():
    found = json.loads(json.dumps(record.results(pathmlm.load)))
    cases = [*record.GENERATE, *record.CONTINUE, "fill"]
    for case, ours, theirs in zip(cases, found["generated"], EXPECTED["generated"], strict=True):
        assert [result[:3] for result in ours] == [result[:3] for result in theirs], case
        assert [result[3] for result in ours] == pytest.approx([result[3] for result in theirs], abs=1e-4), case
    for case, ours, theirs in zip(record.SCORE, found["scores"], EXPECTED["scores"], strict=True):
        assert ours == pytest.approx(theirs, abs=1e-3), case


@pytest.mark.parametrize("name", record.RUNS)
def test_a_stopped_run_resumes_to_the_same_metrics_and_weights(cli, name):
    """Dropout is on, so this also needs the same masks in the same shapes."""
    model = Path(cli("train", "--config", f"runs/{name}/config.yaml", "--data.workers", 1).strip())
    ours, theirs = (
        {(row["step"], k): float(v) for row in csv.DictReader(text.splitlines()) for k, v in row.items() if v}
        for text in ((model.parent / "metrics.csv").read_text(), EXPECTED[name]["metrics"])
    )
    theirs = {key: value for key, value in theirs.items() if "second" not in key[1]}
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    weights = load_file(model / "model.safetensors") | load_file(model / "pathmlm_heads.safetensors")
    for key, expected in EXPECTED[name]["weights"].items():
        assert weights[key].flatten()[-3:].tolist() == pytest.approx(expected, abs=2e-5), key


def test_a_setting_that_the_release_lacked_may_not_change_its_run(refused):
    command = "train", "--config", "runs/path/config.yaml", "--path.teacher.model", "paths"
    assert "path.teacher.model: None -> paths" in refused(*command)


def test_a_partly_written_output_is_continued(cli):
    (partial,) = Path().glob("*.partial")
    partial.write_text(partial.read_text().replace('"text": "', '"text": "kept ', 1))
    cli(*record.PARTIAL, "--device", "cpu")
    texts = [json.loads(line)["text"] for line in Path("out.jsonl").read_text().splitlines()]
    assert texts == ["kept " + EXPECTED["output"][0], *EXPECTED["output"][1:]]
