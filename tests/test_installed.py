"""The built wheel, outside the checkout, and the README's commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.tiny import ROOT, ROWS, write_rows

README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_the_wheel_holds_the_package_and_trains_generates_and_evaluates_by_a_recipes_name(tiny, tmp_path):
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tmp_path / "source"]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    modules = {str(file.relative_to(ROOT)) for file in (ROOT / "pathmlm").rglob("*.py")}
    assert modules <= set(zipfile.ZipFile(wheel).namelist())
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel]
    subprocess.run(install, check=True, capture_output=True)
    data = "pathmlm:weather_validation.jsonl"
    commands = [
        ["train", "--config", "demo", "--model.name", tiny("roberta"), "--trainer.max_steps", "2"],
        ["generate", "runs/demo", "--prompt", "Oslo", "--report", "paths.html"],
        ["eval", "runs/demo", "--input", data, "--limit", "2", "--output", "out.json"],
    ]
    script = f"import pathmlm.cli as cli; print(cli.__file__); [cli.main(command) for command in {commands}]"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith(str(tmp_path / "site")), done.stderr
    assert "warn" not in done.stderr.lower()
    assert json.loads((tmp_path / "out.json").read_text())["results"]["rows"] == 2


def test_help_does_not_wait_for_torch():
    script = "import sys, pathmlm.cli; pathmlm.cli.main(['--help']); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")


@pytest.mark.oldest
def test_the_readmes_commands_and_python_run(cli, tiny, tmp_path):
    """With a tiny model for each pretrained one, and a few questions for the hub's."""
    for name in ("train.jsonl", "test.jsonl"):
        write_rows(tmp_path / name, ROWS[:4])
    (tmp_path / "arc_easy").mkdir()
    question = {"question": "Oslo?", "choices": {"text": ["rain", "sun"], "label": ["A", "B"]}, "answerKey": "A"}
    write_rows(tmp_path / "arc_easy/test.jsonl", [question] * 2)
    model = tiny("roberta", max_position_embeddings=128)

    def small(text):
        text = re.sub(r"(distilbert|FacebookAI)/[\w-]+", model, text)
        return text.replace("--tasks", "--data_dir . --tasks").replace(
            "--stage path", "--stage path --trainer.max_steps 2"
        )

    commands = [line for block in blocks("bash") for line in small(block).splitlines() if line.startswith("pathmlm")]
    assert len(commands) >= 5
    for command in commands:
        assert cli(*shlex.split(command, comments=True)[1:])
    for block in blocks("python"):
        exec(small(block))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
