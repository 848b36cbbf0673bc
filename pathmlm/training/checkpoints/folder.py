"""A run's folder: what it holds, and who may write to it."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

import yaml

from pathmlm.data.readers.shards import read_records
from pathmlm.errors import InputError
from pathmlm.files import exclusive
from pathmlm.model.io.checkpoint import CONTINUING, step_files
from pathmlm.training.config.train import CheckpointConfig


class RunFolder:
    """Holds config.yaml, metrics.csv, tensorboard/, checkpoints/ and, once the run has finished, model/."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.model = path / "checkpoints", path / "model"
        self.config, self.metrics = path / "config.yaml", path / "metrics.csv"
        self.best = self.checkpoints / "best.ckpt"
        self.continuing = path / CONTINUING
        """It exists while a finished run is trained further, and `model` is the earlier one."""
        if path.exists() and (not path.is_dir() or any(path.iterdir())) and not self.checkpoints.is_dir():
            raise InputError(f"{path} exists and is not a run that can be resumed. Choose another --run_dir.")

    def claimed(self) -> AbstractContextManager[object]:
        """Create the folder and keep other runs out of it."""
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        return exclusive(self.checkpoints / ".lock", f"training in {self.path}", "--run_dir")

    def checkpoint_at(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08d}.ckpt"

    def checkpoint_config(self) -> CheckpointConfig:
        """The `checkpoint.*` settings that the run was last started with."""
        stored = yaml.safe_load(self.config.read_bytes()) if self.config.exists() else {}
        return CheckpointConfig(**stored.get("checkpoint", {}))

    def progress(self) -> tuple[list[Path], bool]:
        """The checkpoints, and whether the model exists. It changes whenever a run saves or finishes here."""
        return step_files(self.checkpoints), self.model.exists()

    def prune(self, step: int, keep: int) -> None:
        """Keep the `keep` newest checkpoints up to `step`; any later one is damaged, and must not count."""
        for path in [path for path in step_files(self.checkpoints) if path <= self.checkpoint_at(step)][:-keep]:
            path.unlink()
        for scratch in self.checkpoints.glob(".*.partial"):  # left by a kill
            scratch.unlink()

    def has_final_model(self) -> bool:
        return self.model.exists() and not self.continuing.exists()


def read_metrics(path: Path) -> list[dict[str, str]]:
    """The rows of a metrics.csv, which a spreadsheet may have saved again in its own way."""
    records = read_records(str(path), names={"step"})
    rows = [{name.strip(): str(cell).strip() for name, cell in record.cells.items()} for record in records]
    if rows and "step" not in rows[0]:
        raise InputError(f"{path} has no column 'step'.")
    if not any(re.fullmatch(r"-?\d+\.\d+", cell) for row in rows for cell in row.values()):  # decimal commas
        rows = [{k: re.sub(r"^(-?\d+),(?=[\deE+-]+$)", r"\1.", v) for k, v in row.items()} for row in rows]
    # A crash can leave a row with nothing but the first digits of its step.
    return [row | {"step": re.sub(r"\.0*$", "", row["step"])} for row in rows if sum(map(bool, row.values())) > 1]
