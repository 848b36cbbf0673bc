"""What to tell a user whose run has ended badly."""

import shlex
from itertools import count
from pathlib import Path

from pathmlm.model.io.checkpoint import step_files
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.train import OptimizerConfig, TrainConfig


def after_a_crash(folder: RunFolder) -> str:
    if not (saved := step_files(folder.checkpoints)):
        return "No step has been saved yet. The same command starts again."
    return f"The last saved step is {int(saved[-1].stem.removeprefix('step-'))}. The same command resumes from it."


def after_divergence(folder: RunFolder, config: TrainConfig, broken: int, precision: str) -> str:
    """A command that branches from before the step whose weights are `broken`."""
    sound = [path for path in step_files(folder.checkpoints) if path < folder.checkpoint_at(broken)]
    new = next(path for number in count(2) if not (path := Path(f"{folder.path.resolve()}-{number}")).exists())
    words = ["pathmlm", "train", "--config", folder.config, "--run_dir", new]
    words += ["--resume", sound[-1]] if sound else []
    for name in ("learning_rate", "head_learning_rate"):
        lower = min(getattr(config.optimizer, name) / 3, getattr(OptimizerConfig, name))
        words += [f"--optimizer.{name}", f"{lower:.2g}"]
    rounding = "" if precision == "32-true" else "\nIf that fails too, add --trainer.precision 32-true."
    origin = f"from {sound[-1].name}" if sound else "from the run's start"
    return f"This goes on {origin} at lower rates:\n  {shlex.join(map(str, words))}{rounding}"
