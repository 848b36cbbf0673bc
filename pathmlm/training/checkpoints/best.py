"""A run's best checkpoints: best.ckpt, and best-STEP.ckpt for the next best."""

import logging
from pathlib import Path

from pathmlm.files import writing
from pathmlm.model.io.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint, write_checkpoint
from pathmlm.training.checkpoints.folder import RunFolder

log = logging.getLogger(__name__)

Scores = dict[int, float]
"""The deciding metric by step. Higher is better, so a loss has its sign turned."""


def best_checkpoints(folder: RunFolder) -> list[tuple[Path, Checkpoint]]:
    """A run's best checkpoints, the best first."""
    found: dict[int, tuple[Path, Checkpoint]] = {}
    for path in sorted(folder.checkpoints.glob("best*.ckpt")):
        try:
            checkpoint = read_checkpoint(path)
            found[checkpoint["global_step"]] = path, checkpoint
        except DamagedCheckpoint as error:
            log.warning("%s It does not count among the best.", error)
    return [found[step] for step in ranked({step: one["best"] for step, (_, one) in found.items()})]


def ranked(scores: Scores) -> list[int]:
    """The steps, the best first. The earlier one wins a tie."""
    return sorted(scores, key=lambda step: (-scores[step], step))


def write_among_best(checkpoint: Checkpoint, folder: RunFolder, before: Scores, after: Scores) -> None:
    """Write a new best checkpoint. Its file is whole before any other is moved or removed."""

    def path(step: int) -> Path:
        return folder.checkpoints / f"best-{step:08d}.ckpt"

    step, (first, *others) = checkpoint["global_step"], ranked(after)
    write_checkpoint(checkpoint | {"best": after[step]}, path(step))
    with writing(folder.best):
        if before and (former := ranked(before)[0]) in others and folder.best.exists() and not path(former).exists():
            folder.best.replace(path(former))
        if path(first).exists():
            path(first).replace(folder.best)
        for file in set(folder.checkpoints.glob("best-*.ckpt")) - set(map(path, others)):
            file.unlink()
