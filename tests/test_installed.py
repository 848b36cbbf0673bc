"""The built wheel, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

from tests.tiny import ROOT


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
        ["compare", "runs/demo", "--input", data, "--limit", "2", "--steps", "1,2", "--report", "comparison.html"],
        ["fill", "runs/demo", "--prompt", "<mask>{1,2} in Oslo"],
    ]
    script = f"import pathmlm.cli as cli; print(cli.__file__); [cli.main(command) for command in {commands}]"
    script += "; from pathmlm.training import DataModule; DataModule('demo')"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith(str(tmp_path / "site")), done.stderr
    assert "warn" not in done.stderr.lower()
    assert json.loads((tmp_path / "out.json").read_text())["results"]["rows"] == 2
