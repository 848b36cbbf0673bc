"""The paper's full-size experiments, with their own recipes at toy size."""

import json

import pytest
import yaml

from pathmlm.cli import main
from tests.tiny import ROWS, save_tiny_t5, write_rows

SMALL = "--steps", 3, "--data.global_batch_size", 4, "--data.micro_batch_size", 4, "--trainer.precision", "32-true"


@pytest.fixture
def table(module, monkeypatch, capsys, tmp_path):
    """Runs an experiment in this process, and gives its table's cells."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(module("common.reports"), "run", lambda command, **_: main(command[3:]))
    save_tiny_t5(tmp_path / "t5")

    def run(*arguments):
        module("paper").main([str(one) for one in (*arguments, "--peer", "t5", *SMALL)])
        lines = capsys.readouterr().out.splitlines()
        return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]

    return run


def config_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def test_generation_with_the_xsum_recipe(table, tiny, tmp_path, few_steps):
    rows = [{"document": row["source"], "summary": row["references"][0]} for row in ROWS[:44]]
    write_rows(tmp_path / "train.jsonl", rows[:40])
    write_rows(tmp_path / "test.jsonl", rows[40:])
    own = "--model.name", tiny("roberta", spread=0.05), "--data.train", "train.jsonl", "--data.validation", "test.jsonl"
    *_, peer, plain, selected, optimised, fitted = table(
        "generation", "x", "--test", "test.jsonl", "--rows", 2, "--config", "xsum", *own
    )
    sampled = [json.loads(line)["source"] for line in (tmp_path / "x/test.jsonl").read_text().splitlines()]
    assert sampled == [rows[40]["document"], rows[42]["document"]]
    assert (peer[0], fitted[0]) == ("autoregressive", "pathmlm fit")
    assert float(plain[2]) <= 4 < min(float(selected[2]), float(optimised[2]))  # their passes
    configs = [config_of(tmp_path / "x" / name) for name in ("peer", "start", "plain", "optimised")]
    assert [one["trainer"]["max_steps"] for one in configs] == [3, 2, 1, 1]
    assert [one["path"]["pairs"] for one in configs] == [None, None, None, "random"]


def test_reasoning_with_the_gebert_recipe(table, tiny, tmp_path, few_tasks):
    write_rows(tmp_path / "text.jsonl", [{"text": row["references"][0]} for row in ROWS[:20]])
    (tmp_path / "piqa").mkdir()
    questions = [{"goal": "Oslo", "sol1": "rain", "sol2": "sun", "label": label} for label in (0, 1)]
    write_rows(tmp_path / "piqa/validation.jsonl", questions)
    shape = "{num_hidden_layers: 1, intermediate_size: 16, max_position_embeddings: 64}"
    own = "--model.name", tiny("modernbert"), "--model.from_scratch", shape, "--data.train", "text.jsonl"
    cells = table("reasoning", "g", "--tasks", "piqa", "--data_dir", ".", "--config", "gebert-124m", *own)
    assert cells[-1] == ["Mean", *["50.0 ± 50.0"] * 4]  # one question with either answer
    assert config_of(tmp_path / "g/optimised")["objective"]["name"] == "prefix_suffix"
