"""A run's folder: what it holds, who may write to it, and where it resumes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pathmlm.errors import InputError
from pathmlm.training.checkpoints import DamagedCheckpoint, read_checkpoint

log = logging.getLogger(__name__)

FREE_ON_RESUME = (
    "checkpoint.",
    "data.micro_batch_size",
    "data.train",  # the data is compared by its content
    "data.validation",
    "format_version",
    "model.activation_checkpointing",
    "optimizer.schedule_steps",
    "path.teacher.cache_dir",
    "path.validation_sources",
    "resume",
    "run_dir",
)
"""Settings that may differ from a checkpoint's."""


class RunFolder:
    """Holds config.yaml, metrics.csv, tensorboard/, checkpoints/ and, once the run has finished, model/."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.model = path / "checkpoints", path / "model"
        self.config, self.metrics = path / "config.yaml", path / "metrics.csv"
        if path.exists() and not self.checkpoints.is_dir() and (not path.is_dir() or any(path.iterdir())):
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

    def newest_checkpoint(self) -> Path | None:
        """The newest checkpoint that can be read."""
        saved = self._saved()
        for path in reversed(saved):
            try:
                read_checkpoint(path)
            except DamagedCheckpoint as error:
                log.warning("%s Trying the one before.", error)
            else:
                return path
        if saved:
            raise InputError(
                f"no checkpoint in {self.checkpoints} can be read. Restore one, or choose another --run_dir."
            )
        return None

    def prune(self, step: int, keep: int) -> None:
        """Keep the `keep` newest checkpoints up to `step`; any later one is damaged, and must not count."""
        for path in [path for path in self._saved() if path <= self.checkpoint_at(step)][:-keep]:
            path.unlink()

    def _saved(self) -> list[Path]:
        return sorted(self.checkpoints.glob(f"step-{'[0-9]' * 8}.ckpt"))


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat = {}
    for key, value in settings.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value})
    return flat


def check_same_run(path: Path, saved: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse settings that would make a resumed run differ from an unbroken one."""
    changes = [
        f"\n  {key}: {saved[key]} -> {value}"
        for key, value in now.items()
        if saved.get(key, value) != value and not key.startswith(FREE_ON_RESUME)
    ]
    if changes:
        raise InputError(
            f"{path} belongs to a run with other settings:{''.join(changes)}\n"
            "Restore them to resume it, or start afresh in another --run_dir."
        )
