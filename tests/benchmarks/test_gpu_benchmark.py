import subprocess
import sys

import pytest

from tests.tiny import ROOT


@pytest.mark.full
def test_the_tiny_mode_runs_every_part_and_prints_both_tables():
    done = subprocess.run([sys.executable, ROOT / "benchmarks/gpu.py", "--tiny"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    assert [row[2] for row in rows[5:9]] == ["t5-small", "GPT-2", "BART-base", "plain sampler"]
    assert len(rows) == 2 + 14 + 3 and rows[-3][3] == "Times as fast as Trainer" and "skipped" in done.stdout
