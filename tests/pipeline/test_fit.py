import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

import pathmlm
from pathmlm.data.cache.store import Store
from pathmlm.model.usage import Usage
from pathmlm.pipeline import plan, report
from pathmlm.pipeline.config import FitConfig
from pathmlm.pipeline.sizes import Work, holdout_size, needed, sized
from pathmlm.training.module import StageModule
from tests.tiny import ROWS, save_tiny_t5, write_rows


@pytest.fixture
def command(tiny, tmp_path, few_steps):
    models = "--student", tiny("roberta", num_hidden_layers=1), "--teacher", save_tiny_t5(tmp_path / "t5")
    return "fit", write_rows(tmp_path / "rows.jsonl", ROWS[:40]), *models


def test_it_resumes_to_the_same_model_and_reports_on_rows_that_chose_nothing(
    cli, refused, command, tmp_path, monkeypatch
):
    chosen_on, score = set(), report._score
    monkeypatch.setattr(
        report, "_score", lambda *given: chosen_on.update(row.source for row in given[2]) or score(*given)
    )
    text = cli(*command, "--run_dir", "whole")
    held_out = {
        json.loads(line)["source"] for line in (tmp_path / "whole/paths/holdout.jsonl").read_text().splitlines()
    }
    shown = {source for source in held_out if repr(source) in text}
    assert "Use the " in text and len(chosen_on) == 4 and shown and not shown & chosen_on and chosen_on < held_out
    assert "Use the " in (tmp_path / "whole/report.html").read_text() and cli(*command, "--run_dir", "whole") == text
    assert "On held-out rows: bleu" in (tmp_path / "whole/model/README.md").read_text()
    assert "judge: whole/teacher/model" in (tmp_path / "whole/paths/config.yaml").read_text()
    assert json.loads(cli("generate", "whole", "--prompt", "Oslo"))["text"]
    further = "--model.name", "whole", "--data.train", command[1], "--data.holdout", 12, "--trainer.max_steps", 1
    assert "whole was trained on 4 of the 12" in refused("train", *further)

    step = StageModule.training_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            StageModule, "training_step", lambda self, *a: 1 / 0 if self.config.stage == "path" else step(self, *a)
        )
        cli(*command, "--run_dir", "broken")
    monkeypatch.setattr(plan, "_timed", None)  # the plan is made once
    assert "planned for minutes None" in refused(*command, "--run_dir", "broken", "--minutes", 9)
    cli(*command, "--run_dir", "broken")
    torch.testing.assert_close(
        *(pathmlm.load(name)._network.heads.state_dict() for name in ("whole", "broken")), rtol=0, atol=0
    )


def test_in_python_with_no_teacher_and_a_template(command, tmp_path, capsys):
    rows = [{"facts": row["source"], "said": row["references"][0]} for row in ROWS[:40]]
    settings = {"data.columns.source": "Facts: {facts}", "data.columns.target": "said"}
    lm = pathmlm.fit(
        rows[:30], tmp_path / "run", student=command[3], teacher=None, validation=rows[30:], settings=settings
    )
    assert lm.generate(rows[0]) == lm.generate(f"Facts: {rows[0]['facts']}") and "no teacher" in capsys.readouterr().out
    assert list(yaml.safe_load((tmp_path / "run/plan.yaml").read_text())["stages"]) == ["student", "paths"]


@pytest.mark.parametrize(("before", "after", "kept"), [(30, 25, "student"), (30, 29.9, "paths")])
def test_preferences_are_left_out_where_they_do_harm(tmp_path, monkeypatch, before, after, kept):
    def opened(model, placement):
        return SimpleNamespace(packed=True, usage=Usage(steps=1), score=before if "student" in model else after)

    monkeypatch.setattr(report, "open_network", opened)
    monkeypatch.setattr(report, "_score", lambda network, *_: network.score)
    stage, choice = report._better_stage(tmp_path, torch.device("cpu"), [])
    assert stage.name == kept and choice.score == {"student": before, "paths": after}[kept]


def test_of_a_large_file_only_a_sample_is_tokenised(command, tmp_path, monkeypatch):
    rows = [{"source": f"Oslo {number}", "target": f"rain in Oslo {number}"} for number in range(3000)]
    monkeypatch.setattr(plan, "FEW_ROWS", 100)
    monkeypatch.setattr(plan, "needed", lambda *_: Work(240, 80, 240, 20))
    file, folder = write_rows(tmp_path / "many.jsonl", rows), tmp_path / "run"
    made = plan.make_plan(FitConfig(str(file), str(folder), None, *command[3::2]))
    made.check_rows({})
    stores = [Store.open(path) for path in (folder / "cache").glob("*.sqlite")]
    assert "suffice for 10% of the sources" in made.summary() and 240 <= max(map(len, stores)) < 340
    assert made.stages["student"]["path.teacher.sources"] == 160
    assert "preference.judge" not in made.stages["paths"]  # it has too few steps to train the network


@pytest.mark.full
def test_two_ranks_and_a_trained_teacher(cli, command, tmp_path):
    cli(*command, "--run_dir", "two", "--trainer.devices", 2, "--trainer.strategy", "fsdp")
    assert "strategy: fsdp" in (tmp_path / "two/paths/config.yaml").read_text()
    assert "teacher" in cli(*command, "--run_dir", "taught", "--teacher", "two/teacher")
    assert not (tmp_path / "taught/teacher").exists()


def test_mistakes_come_before_any_training(refused, command, tmp_path):
    (tmp_path / "mine").mkdir(), (tmp_path / "mine/notes.txt").touch()
    assert "not a folder of `fit`" in refused(*command, "--run_dir", "mine")
    assert "Give --minutes" in refused(*command, "--run_dir", "run", "--minutes", 0.1)
    assert "--data.truncate" in refused(*command, "--run_dir", "run", "--data.max_length", 8)
    assert "fit needs 20" in refused("fit", write_rows(tmp_path / "few.jsonl", ROWS[:5]), "--run_dir", "run")
    assert not (tmp_path / "run/plan.yaml").exists()


@pytest.mark.parametrize(("rows", "seconds"), [(200, 0.1), (400, 0.1), (50_000, 0.1), (5_000_000, 0.0005)])
def test_the_stages_fill_the_minutes_and_leave_most_rows_to_train_on(rows, seconds):
    each = Work(seconds, seconds, seconds, 2 * seconds)
    work = sized(needed(rows, rows), each, rows, 10)
    assert 590 < np.dot(work, each) <= 600 and min(work) > 0 and holdout_size(rows, True) <= 0.15 * rows
    assert np.dot(sized(needed(rows, rows), each, rows, None), each) <= 3600


def test_the_verdict_names_the_one_to_use():
    def verdict(bleu, seconds, rouge=60):
        teacher = {"bleu": 50, "rougeL": 60, "complete": 80, "repeating": 1, "seconds": 1}
        student = teacher | {"bleu": bleu, "rougeL": rouge, "seconds": seconds}
        student |= {f"{name}_difference": student[name] - teacher[name] for name in teacher}
        return report._verdict([teacher, student], 10, "S", "T")

    assert verdict(49, 0.5).startswith("Use the student, S") and "no faster" in verdict(49, 2)
    assert verdict(47, 0.5).startswith("Use the teacher, T: the student has 47.0 against 50.0 in `bleu`")
    assert "the student has 56.0 against 60.0 in `rougeL`" in verdict(49, 0.5, rouge=56)
