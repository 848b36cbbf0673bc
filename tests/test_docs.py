"""The pages' commands and Python, with tiny models in place of the pretrained ones, and their links."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.tiny import ROOT, ROWS, save_tiny_t5, write_rows

DOCS = ROOT / "docs"


@pytest.fixture
def follow(cli, tiny, tmp_path, monkeypatch, few_steps):
    """Runs all that a page shows, with a twentieth of the steps. Gives each command's output."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    masked = tiny("roberta", max_position_embeddings=128, spread=0.05)
    save_tiny_t5(tmp_path / "t5")
    for name, rows in (("train.jsonl", ROWS[:40]), ("test.jsonl", ROWS[:4])):
        write_rows(tmp_path / name, rows)

    def small(text):
        text = re.sub(r"(distilbert|FacebookAI)/[\w-]+", masked, text).replace("google-t5/t5-small", "t5")
        text = re.sub(r"(?m)^pathmlm serve .*", "", text)  # which would not return
        text = re.sub(r"(?m)^pathmlm fit ", f"pathmlm fit --student {masked} --teacher t5 ", text)
        text = re.sub(r"(_steps|_start) (\d+)", lambda found: f"{found[1]} {max(1, int(found[2]) // 20)}", text)
        text = text.replace("pathmlm:weather_train", "train").replace("pathmlm:weather_validation", "test")
        return text.replace("--config demo", f"--config demo --model.name {masked}").replace(
            "--tasks", "--data_dir . --tasks"
        )

    def run(page):
        names, outputs = {}, []
        for language, block in re.findall(r"```(bash|python)\n(.*?)```", page.read_text(), re.DOTALL):
            if file := re.match(r"# (\w+\.py)\n", block):
                (tmp_path / file[1]).write_text(block)
            elif language == "python":
                exec(small(block), names)
            for line in re.findall(r"^pathmlm (.*)", small(block).replace("\\\n", ""), re.MULTILINE):
                words = shlex.split(line, comments=True)
                if "--trainer.strategy ddp" in line:
                    outputs.append(subprocess.check_output([sys.executable, "-m", "pathmlm", *words], text=True))
                else:  # in this process, which cannot start other ranks
                    alone = ["--trainer.devices", "1", "--trainer.strategy", "auto"] * ("runs/two" in line)
                    outputs.append(cli(*words, *alone))
        assert all(outputs)
        return outputs

    return run


@pytest.mark.oldest
def test_the_readme(follow, tmp_path):
    (tmp_path / "arc_easy").mkdir()
    question = {"question": "Oslo?", "choices": {"text": ["rain", "sun"], "label": ["A", "B"]}, "answerKey": "A"}
    write_rows(tmp_path / "arc_easy/test.jsonl", [question] * 2)
    assert len(follow(ROOT / "README.md")) >= 3


def test_from_a_file_to_a_few_step_model_then_an_order_to_a_table_and_the_python_page(follow, tmp_path):
    assert follow(DOCS / "tutorials/few-steps.md")[-2].count("runs/student") == 3
    follow(DOCS / "tutorials/own-order.md")
    assert "ours & 2 & 2.0" in (tmp_path / "table.tex").read_text()
    follow(DOCS / "python.md")
    assert (tmp_path / "runs/mine/model").exists()


def test_several_gpus_and_resuming(follow, tmp_path):
    assert "16 devices" in follow(DOCS / "tutorials/several-gpus.md")[-1]
    assert (tmp_path / "runs/slower/checkpoints/step-00000004.ckpt").exists()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
