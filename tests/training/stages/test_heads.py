"""The CRF head and the length regression, on tasks that need them."""

import json

import pathmlm
from tests.tiny import write_rows
from tests.training.stages.test_preference import QUICK, SOURCES

TARGETS = [
    *(f"expect oslo {day}" for day in ("monday", "tuesday", "friday")),
    *(f"expect {city} sunday" for city in ("rome", "paris", "cairo")),
]
"""Oslo is the likeliest city and Sunday the likeliest day, but they never go together."""
QUICK = *QUICK, "--data.global_batch_size", 24


def test_a_crf_writes_in_one_step_the_pairs_that_independent_tokens_get_wrong(runs, tmp_path):
    rows = [{"source": source, "references": TARGETS} for source in SOURCES[:10]]
    runs.data = runs.validation = write_rows(tmp_path / "task.jsonl", rows)
    flags = "--trainer.max_steps", 120, "--optimizer.learning_rate", 0.005, "--optimizer.head_learning_rate", 0.01
    lm = pathmlm.load(runs.train("run", *QUICK, *flags, "--objective.crf", "true"))
    alone, together = (sum(r.text in TARGETS for r in lm.generate(SOURCES[10:], steps=1, crf=c)) for c in (False, True))
    assert alone <= 2 and together >= 9
    assert runs.metrics("run")[120, "validation/crf_loss"] < runs.metrics("run")[120, "validation/masked_loss"]


def test_the_regression_predicts_lengths_that_no_example_had(runs, tmp_path):
    rows = [{"source": "rain " * n, "target": "sun " * (2 * n + 2) + "sun"} for n in (1, 3, 5, 7)]
    runs.data = runs.validation = write_rows(tmp_path / "task.jsonl", rows)
    flags = "--objective.length_regression", "true", "--objective.length_smoothing", 3
    model = runs.train("run", "--trainer.max_steps", 1, *flags)
    assert [r.passes for r in pathmlm.load(model).generate(["rain " * n for n in (2, 4, 6)], steps=99)] == [8, 12, 16]


def test_the_path_stage_has_both_unless_told_otherwise_and_plain_text_has_neither(runs, refused, tmp_path):
    def heads(*flags):
        return json.loads((runs.train(*flags, "--trainer.max_steps", 1) / "pathmlm.json").read_text())["heads"]

    stage = runs.path_stage()
    assert heads("both", *stage) == ["length", "length_regression", "crf"]
    assert heads("one", *stage, "--objective.crf", "false") == ["length", "length_regression"]
    runs.data = runs.validation = write_rows(tmp_path / "text.jsonl", [{"text": "rain in Oslo"}])
    assert "objective.crf needs rows with a source" in refused(*runs.command("text", "--objective.crf", "true"))
