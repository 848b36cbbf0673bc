"""What the zero-shot benchmarks share: reports of `pathmlm eval`, kept on disk, and accuracies with their errors."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from subprocess import run
from typing import Any

import numpy as np

TASKS = ("arc_easy", "arc_challenge", "openbookqa", "piqa", "sciq", "winogrande", "boolq", "copa", "social_iqa")
NORMALISED = ("arc_challenge", "openbookqa", "piqa", "hellaswag")
"""The tasks that are judged by acc_norm."""


@dataclass
class Marks:
    """Each question's mark from 0 to 1, for one task or several. Tasks weigh the same, and differences are paired."""

    tasks: list[np.ndarray]

    @property
    def value(self) -> float:
        return 100 * fmean(marks.mean() for marks in self.tasks)

    def __sub__(self, other: "Marks") -> "Marks":
        return Marks([ours - theirs for ours, theirs in zip(self.tasks, other.tasks, strict=True)])

    def __format__(self, spec: str) -> str:
        error = 100 * sum(marks.var(ddof=1) / len(marks) for marks in self.tasks) ** 0.5 / len(self.tasks)
        return f"{self.value:{spec}} ± {error:.1f}"


def pathmlm(*arguments: object) -> None:
    """Run the command. Standard output is kept for the benchmark's own tables."""
    run([sys.executable, "-m", "pathmlm", *map(str, arguments)], check=True, stdout=sys.stderr)


def evaluated(model: str | Path, *flags: object) -> dict[str, Any]:
    """A report that exists is not made again, and one that broke off continues."""
    arguments = [str(model), *map(str, flags)]
    key = json.dumps([arguments, digest(model) if isinstance(model, Path) else None])
    file = Path("runs/outputs") / f"eval-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        pathmlm("eval", *arguments, "--output", file)
    return json.loads(file.read_text())


def digest(model: Path) -> str:
    if not (files := sorted(model.glob("*.safetensors"))):
        raise SystemExit(f"{model} is missing. Train it first: see docs/results.md.")
    return "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)


def on_tasks(model: str | Path, tasks: tuple[str, ...], data: Path, rows: int | None, *flags: object) -> dict[str, Any]:
    """On the first `rows` of each task, or on all."""
    limit = ("--limit", rows) if rows else ()
    return evaluated(model, "--tasks", ",".join(tasks), "--data_dir", data, *limit, *flags)


def marks(report: dict[str, Any], *tasks: str, metric: str | None = None, rows: int | None = None) -> Marks:
    def own(task: str) -> np.ndarray:
        name = metric or ("acc_norm" if task in NORMALISED else "acc")
        return np.array([sample[name] for sample in report["samples"][task][:rows]], dtype=float)

    return Marks([own(task) for task in tasks])
