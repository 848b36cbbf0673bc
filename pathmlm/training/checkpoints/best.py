"""A run's best checkpoints: best.ckpt, and best-STEP.ckpt for the next best."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pathmlm.errors import InputError
from pathmlm.files import writing
from pathmlm.model.io.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint, write_checkpoint
from pathmlm.training.checkpoints.branching import VALIDATION_HASH
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.train import CheckpointConfig

log = logging.getLogger(__name__)

Scores = dict[int, float]
"""The deciding metric by step. Higher is better, so a loss has its sign turned."""


def best_checkpoints(folder: RunFolder) -> list[tuple[Path, Checkpoint]]:
    """A run's best checkpoints, the best first."""
    files = sorted(folder.checkpoints.glob("best*.ckpt"))
    found = {one["global_step"]: (path, one) for path in files if (one := _readable(path))}
    return [found[step] for step in ranked({step: one["best"] for step, (_, one) in found.items()})]


def ranked(scores: Scores) -> list[int]:
    """The steps, the best first. The earlier one wins a tie."""
    return sorted(scores, key=lambda step: (-scores[step], step))


def write_among_best(checkpoint: Checkpoint, folder: RunFolder, before: Scores, after: Scores) -> None:
    """Write a new best checkpoint. Its file is whole before any other is moved or removed."""
    step = checkpoint["global_step"]
    write_checkpoint(checkpoint | {"best": after[step]}, _path(folder, step))
    _name_by_rank(folder, ranked(after), ranked(before)[0] if before else None)


def resumed_best(folder: RunFolder, settings: Mapping[str, Any]) -> Scores:
    """The scores that a run with these `settings` goes on from. It finishes any renaming that a kill cut short.

    Checkpoints that were scored on other validation rows are set aside as earlier-best-STEP.ckpt.
    """
    scores, holder = {}, None
    for path in sorted(folder.checkpoints.glob("best*.ckpt")):
        if not (checkpoint := _readable(path)):
            continue
        step = checkpoint["global_step"]
        if validates_alike(checkpoint["pathmlm"]["settings"], settings):
            scores[step], holder = checkpoint["best"], step if path == folder.best else holder
        else:
            aside = path.replace(folder.checkpoints / f"earlier-{_path(folder, step).name}")
            log.warning("Validation has changed, so the best checkpoint is chosen anew. An earlier one is %s.", aside)
    if kept := ranked(scores)[: settings["checkpoint.keep_best"]]:
        _name_by_rank(folder, kept, holder)
    return {step: scores[step] for step in kept}


def validates_alike(stored: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Whether the deciding metric means the same under both settings."""
    metric = settings["checkpoint.best"]
    keys = [VALIDATION_HASH if VALIDATION_HASH in stored else "data.validation", "trainer.limit_val_batches"]
    if not metric.endswith(("loss", "accuracy")):
        keys += [
            f"evaluation.{name}"
            for name in (
                ("data_dir", "limit", "scorer") if "/" in metric.removeprefix("validation/") else ("sources", "steps")
            )
        ]
    return metric.startswith("train/") or all(stored.get(key, settings[key]) == settings[key] for key in keys)


def exported_best(folder: RunFolder, config: CheckpointConfig) -> list[tuple[Path, Checkpoint]]:
    """The checkpoints that `checkpoint.export` takes, where that is `best` or `average`."""
    if not (chosen := best_checkpoints(folder)[: 1 if config.export == "best" else config.keep_best]):
        raise InputError(f"{folder.path} has no best checkpoint. Add --checkpoint.export last for the last.")
    steps = ", ".join(str(checkpoint["global_step"]) for _, checkpoint in chosen)
    log.info("Exporting the %s by %s: step %s.", "average of the best" if chosen[1:] else "best", config.best, steps)
    return chosen


def _name_by_rank(folder: RunFolder, steps: list[int], holder: int | None) -> None:
    """Make the first of the `steps` best.ckpt, which now holds the step `holder`, and remove all but those."""
    first, *others = steps
    with writing(folder.best):
        if holder and holder in others and folder.best.exists() and not _path(folder, holder).exists():
            folder.best.replace(_path(folder, holder))
        if _path(folder, first).exists():
            _path(folder, first).replace(folder.best)
        for file in set(folder.checkpoints.glob("best-*.ckpt")) - {_path(folder, step) for step in others}:
            file.unlink()


def _path(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"best-{step:08d}.ckpt"


def _readable(path: Path) -> Checkpoint | None:
    try:
        return read_checkpoint(path)
    except DamagedCheckpoint as error:
        log.warning("%s It does not count among the best.", error)
        return None
