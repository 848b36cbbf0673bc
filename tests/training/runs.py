import csv
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from pathmlm.training.run.run import Run
from tests.tiny import ROWS, write_rows
from tests.training.ranks import start_ranks, torchrun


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
            *("--checkpoint.every_steps", 2, "--optimizer.learning_rate", "1e-3", "--model.dropout", "null"),
            *("--data.cache_dir", self.folder / "data-cache", *flags),
        ]

    def train(self, name, *flags):
        return Path(self.cli(*self.command(name, *flags)).strip())

    def prepared(self, name, *flags):
        return Run([str(word) for word in self.command(name, *flags)[1:]])

    def launch(self, name, *flags, strategy="ddp", ranks=2, fault=None, environment=torchrun):
        """Real processes, one for each rank. Gives their exit statuses, and what they wrote to standard error."""
        hardware = "--trainer.strategy", strategy, "--trainer.devices", ranks
        return start_ranks(self.command(name, *hardware, *flags), ranks, self.folder, fault, environment)

    def finish(self, name, *flags, **options):
        statuses, log = self.launch(name, *flags, **options)
        assert set(statuses) == {0}, log
        return log

    def assert_same(self, name, other):
        torch.testing.assert_close(self.weights(name), self.weights(other), rtol=0, atol=0)
        assert self.metrics(name) == self.metrics(other)

    def assert_close(self, name, other, steps=range(99)):
        found, expected = ({k: v for k, v in self.metrics(n).items() if k[0] in steps} for n in (name, other))
        assert found and found == pytest.approx(expected, rel=1e-3, abs=1e-5)
        torch.testing.assert_close(self.weights(name), self.weights(other), rtol=0, atol=5e-5)

    def path_stage(self):
        """Trains a first stage, and gives the flags of a second, with preferences between paths."""
        self.model = self.train("base", "--trainer.max_steps", 2)
        pairs = "--path.pairs", "random", "--path.pair_every", 2
        return "--stage", "path", "--path.teacher.cache_dir", self.folder / "cache", *pairs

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
        return sorted((self.folder / name / "checkpoints").glob("step-*.ckpt"))
