"""A run's folder: what it holds, who may write to it, and where it resumes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import step_files

FREE_ON_RESUME = (
    "checkpoint.every_steps",
    "checkpoint.keep",
    "data.cache_dir",
    "data.micro_batch_size",
    "data.train",  # the data is compared by its content
    "data.truncate",  # without it, a row that it would cut is an error
    "data.validation",
    "data.workers",
    "dry_run",
    "evaluation.",
    "format_version",
    "model.activation_checkpointing",
    "model.compile",
    "optimizer.schedule_steps",
    "order.cache_dir",
    "path.teacher.cache_dir",
    "resume",
    "run_dir",
)
"""Settings that may differ from a checkpoint's."""

Progress = tuple[list[Path], bool]
"""A folder's checkpoints, and whether it has its model."""


class RunFolder:
    """Holds config.yaml, metrics.csv, tensorboard/, checkpoints/ and, once the run has finished, model/."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.model = path / "checkpoints", path / "model"
        self.config, self.metrics, self.best = (
            path / "config.yaml",
            path / "metrics.csv",
            self.checkpoints / "best.ckpt",
        )
        if path.exists() and (not path.is_dir() or any(path.iterdir())) and not self.checkpoints.is_dir():
            raise InputError(f"{path} exists and is not a run that can be resumed. Choose another --run_dir.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder and keep other runs out of it. The lock dies with the process."""
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.checkpoints / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"another process is training in {self.path}. Stop it, or choose another --run_dir."
            ) from None
        with lock:
            yield

    def checkpoint_at(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08d}.ckpt"

    def progress(self) -> Progress:
        """Changes whenever a run saves or finishes here."""
        return step_files(self.checkpoints), self.model.exists()

    def prune(self, step: int, keep: int) -> None:
        """Keep the `keep` newest checkpoints up to `step`; any later one is damaged, and must not count."""
        for path in [path for path in step_files(self.checkpoints) if path <= self.checkpoint_at(step)][:-keep]:
            path.unlink()
        for scratch in self.checkpoints.glob(".*.partial"):  # left by a kill
            scratch.unlink()


def check_same_run(path: Path, saved: Mapping[str, object], now: Mapping[str, object]) -> None:
    """Refuse settings that would make a resumed run differ from an unbroken one."""
    changes = [
        f"\n  {key}: {saved[key]} -> {value}"
        for key, value in now.items()
        if saved.get(key, value) != value and not key.startswith(FREE_ON_RESUME)
        # In braces, a column's name says outright what the first release took for granted.
        if not (key.startswith("data.columns.") and value == f"{{{saved[key]}}}")
    ]
    if changes:
        raise InputError(
            f"{path} belongs to a run with other settings:{''.join(changes)}\n"
            "Restore them to resume it, or start afresh in another --run_dir."
        )
