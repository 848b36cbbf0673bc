import json
import re

import pytest
import sacrebleu

from pathmlm.model.io.folder import save_network
from pathmlm.model.usage import Usage
from pathmlm.views.chart import Point, chart
from tests.tiny import ROWS, as_pair_model, write_rows

NASTY = "<b>a|b_c & 50%</b>"


def characters(texts, references, sources):
    return sum(map(len, texts)) / len(texts)


@pytest.fixture
def data(tmp_path):
    """The first source comes twice."""
    rows = [{"source": row["source"], "target": row["references"][0]} for row in ROWS[:6]]
    return write_rows(tmp_path / "data.jsonl", [rows[0] | {"target": NASTY}, *rows])


def test_models_and_files_get_the_figures_of_eval_and_paired_intervals(cli, pair_folder, data, tmp_path):
    cli("generate", pair_folder, "--input", data, "--steps", 2, "--output", "same.jsonl")
    texts = [row["references"][i % 2] for i, row in enumerate(ROWS[:6])]
    (tmp_path / "other.txt").write_bytes("\r\n".join([*texts, ""]).encode("utf-8-sig"))
    systems = pair_folder, f"{pair_folder},steps=3,paths=2,name=paths", "same.jsonl", "other.txt"
    cli(
        "compare",
        *systems,
        "--input",
        data,
        "--steps",
        "2,4",
        "--output",
        "out.json",
        "--metric",
        f"{__name__}.characters",
    )
    first, four, paths, same, other = json.loads((tmp_path / "out.json").read_text())["systems"]
    assert [(one["steps"], one["passes"]) for one in (first, paths, same, other)] == [
        (2, 2),
        (3, 5),
        (None, 2),
        (None, None),
    ]
    assert first["seconds"] > 0 and same["seconds"] is None and paths["name"] == "paths"
    cli("eval", pair_folder, "--input", data, "--steps", 4, "--output", "eval.json")
    evaluated = json.loads((tmp_path / "eval.json").read_text())
    for name in ("bleu", "chrf", "rougeL"):
        assert four[name] == pytest.approx(evaluated["results"][name]) and same[f"{name}_interval"] == [0, 0]
        low, high = other[f"{name}_interval"]
        assert 0 < low < other[f"{name}_difference"] == other[name] - first[name] < high
    assert other["characters"] == sum(map(len, texts)) / 6
    sample = evaluated["samples"][0]
    assert sample["references"] == [NASTY, ROWS[0]["references"][0]]
    assert sample["chrf"] == sacrebleu.sentence_chrf(sample["text"], sample["references"]).score
    assert not list(tmp_path.glob("*.journal"))


def test_orders_of_a_one_step_model_are_compared_only_over_given_steps(cli, refused, tiny, data, tmp_path):
    network = as_pair_model(tiny("roberta"))
    network.usage = Usage(steps=1)
    save_network(network, tmp_path / "one")
    assert "Raise steps" in refused("compare", "one,order=spaced", "--input", data)
    cli("compare", "one,order=spaced", "--input", data, "--steps", "1,2", "--output", "out.json")
    assert [one["steps"] for one in json.loads((tmp_path / "out.json").read_text())["systems"]] == [1, 2]


def test_names_and_texts_stay_text_in_every_format(cli, pair_folder, data, tmp_path):
    (tmp_path / "texts.txt").write_text(f"{NASTY}\n" * 7)
    command = "compare", pair_folder, f"texts.txt,name={NASTY}", "--input", data
    assert NASTY in cli(*command, "--report", "page.html", "--output", "table.tex")
    assert r"\textless{}b\textgreater{}a\textbar{}b\_c \& 50\%" in (tmp_path / "table.tex").read_text()
    assert r"| \<b\>a\|b\_c \& 50%" in cli(*command, "--format", "markdown")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 2 and "<b>" not in page and "&lt;b&gt;a|b_c" in page
    assert not re.search(r"<script|src=|href=\"(?!data:)", page)


def test_an_interrupted_comparison_continues(cli, notes, pair_folder, data, monkeypatch):
    command = "compare", pair_folder, "--input", data, "--output", "out.md"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pathmlm.evaluation.comparison.scores.compare", lambda *_: 1 / 0)
        cli(*command)
    assert "Continuing: 6 of 6" in notes(*command)


def test_mistakes_are_found_before_anything_is_decoded(refused, pair_folder, data, tmp_path, monkeypatch):
    monkeypatch.setattr("pathmlm.inference.generator._decode", None)
    (tmp_path / "short.txt").write_text("a\nb\n")
    (tmp_path / "blank.txt").write_text("a\n" * 6 + "\n")
    write_rows(tmp_path / "moved.jsonl", [{"source": row["source"], "text": "a"} for row in ROWS[:6][::-1]])
    for system, message in (
        ("short.txt", "has 2 texts"),
        ("moved.jsonl", "Keep the input's order"),
        ("blank.txt", "6 or 7 texts"),
        ("missing.txt", "no such file"),
        ("short.txt,steps=2", "does not apply"),
        (f"{pair_folder},pahts=2", "Did you mean 'paths'"),
        (f"{pair_folder},order=learned", "no order head"),
    ):
        assert message in refused("compare", pair_folder, system, "--input", data)
    assert "input file" in refused("compare", "short.txt", "--input", data, "--output", "short.txt", "--overwrite")


def test_a_file_is_what_its_name_says_or_is_read_by_what_it_holds(cli, refused, pair_folder, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", ROWS[:3])
    for name in ("res.csv", "out.txt"):
        assert "end in .jsonl" in refused("generate", pair_folder, "--input", rows, "--output", name)
    cli("generate", pair_folder, "--input", rows, "--output", "out.jsonl")
    (tmp_path / "out.txt").write_text((tmp_path / "out.jsonl").read_text())
    first, second = json.loads(cli("compare", "out.jsonl", "out.txt", "--input", rows, "--format", "json"))["systems"]
    assert first["chrf"] == second["chrf"] and {"complete", "repeating", "exact_match"} <= set(first)


@pytest.mark.parametrize("values", [(0.25, 0.25), (0.25, 0.25 + 1e-12), (0, 0)])
def test_equal_scores_can_be_charted(values):
    assert chart({"acc": list(map(Point, (1, 2), values))}, "step", "acc").count("<title>") == 2
