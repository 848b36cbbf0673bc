import csv
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.tiny import ROWS, write_rows


class Runs:
    """Small training runs in one scratch folder."""

    def __init__(self, folder, model, cli):
        self.folder, self.model, self.cli = folder, model, cli
        self.data = write_rows(folder / "train.jsonl", ROWS[:7])  # 28 examples: epochs end inside a step
        self.validation = write_rows(folder / "validation.jsonl", ROWS[7:10])

    def command(self, name, *flags):
        return [
            *("train", "--run_dir", self.folder / name, "--model.name", self.model, "--data.train", self.data),
            *("--data.validation", self.validation, "--data.global_batch_size", 8, "--trainer.max_steps", 8),
            *("--trainer.accelerator", "cpu", "--trainer.precision", "32-true", "--trainer.val_check_interval", 3),
            *("--checkpoint.every_steps", 2, "--optimizer.learning_rate", "1e-3", *flags),
        ]

    def train(self, name, *flags):
        return Path(self.cli(*self.command(name, *flags)).strip())

    def weights(self, name):
        files = (self.folder / name / "model").glob("*.safetensors")
        return {key: value for file in files for key, value in load_file(file).items()}

    def metrics(self, name):
        """Each logged value by step and name, timings aside."""
        with (self.folder / name / "metrics.csv").open() as file:
            rows = list(csv.DictReader(file))
        kept = [
            ((int(r["step"]), k), float(v)) for r in rows for k, v in r.items() if v and "/" in k and "second" not in k
        ]
        assert len(dict(kept)) == len(kept), "a step was logged twice"
        return dict(kept)

    def checkpoints(self, name):
        return sorted((self.folder / name / "checkpoints").glob("*.ckpt"))


@pytest.fixture
def runs(tmp_path, tiny, cli):
    return Runs(tmp_path, tiny("bert", spread=0.05), cli)
