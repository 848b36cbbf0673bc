import json
from pathlib import Path

import lm_eval.tasks
import pytest

import pathmlm
from pathmlm.evaluation import tasks
from tests.tiny import ROWS, write_rows

CHOICES = ["rain", "sun in Rome", "wind", "clouds on Monday"]


@pytest.fixture(scope="module")
def manager():
    """Indexing the harness's thousands of task files takes seconds, so only a few folders are read, once."""
    root = Path(lm_eval.tasks.__file__).parent
    return lm_eval.tasks.TaskManager(include_path=[root / "arc", root / "wikitext"], include_defaults=False)


@pytest.fixture(autouse=True)
def few_tasks(manager, monkeypatch):
    monkeypatch.setattr(tasks, "TaskManager", lambda: manager)


def write_arc(folder, split, questions, answers):
    (folder / "arc_easy").mkdir(exist_ok=True)
    choices = {"text": CHOICES, "label": list("ABCD")}
    rows = [
        {"question": q, "choices": choices, "answerKey": "ABCD"[a]} for q, a in zip(questions, answers, strict=True)
    ]
    write_rows(folder / "arc_easy" / f"{split}.jsonl", rows)


@pytest.mark.parametrize("scorer", ["left_to_right", "path", "span", "elbo"])
def test_accuracy_is_that_of_scoring_the_harness_prompt(cli, tiny, tmp_path, scorer):
    lm, questions = pathmlm.load(tiny("bert")), [row["source"] for row in ROWS[:9]]
    scores = [lm.score(f"Question: {q}\nAnswer:", [f" {c}" for c in CHOICES], scorer=scorer) for q in questions]
    picks = [row.index(max(row)) for row in scores]
    write_arc(tmp_path, "test", questions, picks[:6] + [(pick + 1) % 4 for pick in picks[6:]])
    flags = "--data_dir", tmp_path, "--scorer", scorer, "--limit", 8, "--output", tmp_path / "out.json"
    table = cli("eval", tiny("bert"), "--tasks", "arc_easy", *flags)
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["results"]["arc_easy"]["acc,none"] == 0.75
    assert (report["pathmlm"]["settings"]["scorer"], report["pathmlm"]["truncated_contexts"]) == (scorer, 0)
    assert "0.7500" in table


def test_shots_come_from_the_training_split_and_cut_contexts_are_counted(cli, refused, tiny, tmp_path):
    write_arc(tmp_path, "test", ["Oslo", "Rome"], [0, 1])
    command = "eval", tiny("bert"), "--tasks", "arc_easy", "--data_dir", tmp_path, "--shots", 2
    assert "train.jsonl" in refused(*command)
    write_arc(tmp_path, "train", ["rain " * 30, "sun " * 30], [0, 1])
    cli(*command, "--output", tmp_path / "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["n-shot"]["arc_easy"], report["pathmlm"]["truncated_contexts"]) == (2, 8)


def test_mistakes_are_found_before_the_model_is_opened(refused, tmp_path):
    def message(task):
        return refused("eval", "./no-model", "--tasks", task, "--data_dir", tmp_path)

    assert "Did you mean 'arc_easy'" in message("arc_esy")
    assert "arc_easy/test.jsonl" in message("arc_easy")
    assert "one by one" in message("ai2_arc")
    (tmp_path / "arc_easy").mkdir()
    write_rows(tmp_path / "arc_easy/test.jsonl", [{"text": "x"}])
    assert "columns" in message("arc_easy")
    (tmp_path / "wikitext").mkdir()
    write_rows(tmp_path / "wikitext/test.jsonl", [{"page": "x"}])
    assert "loglikelihood_rolling" in message("wikitext")
