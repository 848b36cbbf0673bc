"""Where a run starts: afresh, from its own newest checkpoint, or as a branch of another run's."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pathmlm.data.sampling.sampler import Position
from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import Checkpoint, checkpoint_at, newest_checkpoint
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.migration import migrated
from pathmlm.training.config.train import TrainConfig, flatten

log = logging.getLogger(__name__)

DATA_HASH = "the training data's hash"

VALIDATION_HASH = "the validation data's hash"
FREE_ON_RESUME = (
    *(VALIDATION_HASH, "trainer.limit_val_batches"),
    *("checkpoint.background", "checkpoint.every_", "checkpoint.export", "checkpoint.keep"),
    "data.train",  # the data is compared by its content
    "data.truncate",  # without it, a row that it would cut is an error
    *("data.cache_dir", "data.micro_batch_size", "data.validation", "data.workers"),
    *("dry_run", "evaluation.", "format_version", "resume", "run_dir"),
    *("model.activation_checkpointing", "model.compile", "optimizer.schedule_start", "optimizer.schedule_steps"),
    *("path.teacher.cache_dir", "preference.cache_dir"),
)
"""The beginnings of the settings that may differ from a checkpoint's."""
FREE_IN_A_BRANCH = (
    *("checkpoint.", "data.", "objective.", "optimizer.", "path.", "preference.", "model.dropout", "seed"),
    *("trainer.gradient_clip_val", "the teacher's hash", "the judge's hash", DATA_HASH),
)
NEW_DATA = (
    "data.",
    "preference.sources",
    "preference.new_sources",
    "path.teacher.",
    "seed",
    "the teacher's hash",
    DATA_HASH,
)
"""With any of these changed, except the batch size, a place in the earlier data means nothing."""


@dataclass(frozen=True)
class Branch:
    """Where a run came from. Its checkpoints and its branch.json hold this."""

    checkpoint: str = ""
    step: int = 0
    items_used: int = 0
    """How many items of the branch's data had been used by that step."""
    changes: dict[str, list[object]] = field(default_factory=dict)
    """Each setting's earlier and later value."""

    def used_by(self, step: int, batch_size: int) -> int:
        return self.items_used + (step - self.step) * batch_size


@dataclass(frozen=True)
class ResumePoint:
    """A checkpoint to go on from."""

    path: Path
    checkpoint: Checkpoint
    is_own: bool
    """False at a branch's first start."""

    def branch(self, settings: Mapping[str, object]) -> Branch:
        """The run's origin. Refuses settings that would change a resumed run, or make a branch another model."""
        facts, step = self.checkpoint["pathmlm"], self.checkpoint["global_step"]
        saved = flatten(asdict(TrainConfig())) | facts["settings"]  # what an earlier release lacked was at its default
        changes, earlier = _changes(saved, settings), Branch(**facts.get("branch", {}))
        if self.is_own:
            _refuse_changes(self.path, changes)
            return earlier
        _refuse_changes(self.path, {k: v for k, v in changes.items() if not k.startswith(FREE_IN_A_BRANCH)})
        is_new = any(key.startswith(NEW_DATA) and key != "data.global_batch_size" for key in changes)
        if DATA_HASH in changes:
            changes["data.train"] = [saved["data.train"], settings["data.train"]]
        used = 0 if is_new else earlier.used_by(step, saved["data.global_batch_size"])
        return Branch(str(self.path.resolve()), step, used, changes)

    def positions(self, branch: Branch) -> list[Position]:
        """Where its streams stood. One stream's position is stored as it is, and several as a list."""
        stored = self.checkpoint["position"] if self.is_own or branch.items_used else None
        return [Position(**one) for one in ([stored] if isinstance(stored, dict) else stored or [])]


def find_start(folder: RunFolder, resume: str | None) -> ResumePoint | None:
    """The folder's newest checkpoint, or else the one to branch from, with its settings migrated."""
    own = newest_checkpoint(folder.checkpoints)
    if not (found := own or (checkpoint_at(Path(resume)) if resume else None)):
        return None
    path, checkpoint = found
    facts = checkpoint["pathmlm"]
    if "optimizer" not in checkpoint:
        raise InputError(f"{path} was saved by a plain Lightning trainer. Give it as model.name, or to that trainer.")
    if own and resume and resume != facts["settings"]["resume"]:
        log.warning("%s has checkpoints of its own, so it does not branch from %s.", folder.path, resume)
    facts["settings"] = migrated(facts["settings"], path)
    return ResumePoint(path, checkpoint, is_own=own is not None)


def branch_notes(branch: Branch) -> list[str]:
    changed = f", with these changes:{_listed(branch.changes)}" if branch.changes else "."
    restarted = [] if branch.items_used else ["Its data is read from the beginning."]
    return [f"Branching from {branch.checkpoint} at step {branch.step}{changed}", *restarted]


def _changes(saved: Mapping[str, object], now: Mapping[str, object]) -> dict[str, list[object]]:
    return {
        key: [saved[key], value]
        for key, value in now.items()
        if saved.get(key, value) != value and not key.startswith(FREE_ON_RESUME)
        # In braces, a column's name says outright what the first release took for granted.
        if not (key.startswith("data.columns.") and value == f"{{{saved[key]}}}")
    }


def _refuse_changes(path: Path, changes: dict[str, list[object]]) -> None:
    if not changes:
        return
    if all(key.startswith(FREE_IN_A_BRANCH) for key in changes):
        advice = f"Restore them to resume it, or branch from it: add --resume {path} --run_dir NEW."
    else:
        advice = "Restore them, or start a new run in another --run_dir, with the checkpoint as --model.name."
    raise InputError(f"{path} belongs to a run with other settings:{_listed(changes)}\n{advice}")


def _listed(changes: dict[str, list[object]]) -> str:
    return "".join(f"\n  {key}: {before} -> {after}" for key, (before, after) in changes.items())
