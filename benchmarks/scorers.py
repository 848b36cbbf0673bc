"""An untouched model's scorers, on rows that no result is reported on.

python benchmarks/scorers.py --data_dir DATA
"""

import argparse
import shutil
from pathlib import Path

from common.reports import Marks, marks
from common.tables import header, row
from lm_eval.tasks import TaskManager

from pathmlm.evaluation.harness.models import HarnessModel
from pathmlm.evaluation.harness.tasks import Tasks
from pathmlm.inference.devices import Executor
from pathmlm.inference.journal import Journal
from pathmlm.inference.loading import choose_placement, open_network
from pathmlm.scoring.config import Scoring

SPLITS = {  # the split that the harness evaluates, and the one that stands in for it here
    "arc_easy": ("test", "train"),
    "arc_challenge": ("test", "train"),
    "openbookqa": ("test", "train"),
    "piqa": ("validation", "train"),
    "sciq": ("test", "validation"),
    "winogrande": ("validation", "train"),
    "boolq": ("validation", "train"),
    "copa": ("validation", "train"),
}
SCORERS = {
    "span": Scoring("span"),
    "left_to_right": Scoring("left_to_right"),
    "path": Scoring("path"),
}
FOLDER = Path("runs/outputs/scorers")


def spare_rows(data: Path, task: str, manager: TaskManager) -> Tasks:
    reported, spare = SPLITS[task]
    (FOLDER / task).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(data / task / f"{spare}.jsonl", FOLDER / task / f"{reported}.jsonl")
    return Tasks([task], FOLDER, None, manager)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--tasks", nargs="+", default=list(SPLITS))
    parser.add_argument("--scorers", nargs="+", default=list(SCORERS))
    parser.add_argument("--rows", type=int, default=200)
    options = parser.parse_args()
    executor = Executor(open_network(options.model, choose_placement("auto", options.precision)))
    manager = TaskManager()
    tasks = {name: spare_rows(options.data_dir, name, manager) for name in options.tasks}
    # The journal lets the command continue.
    journal, first = Journal(FOLDER / "journal", f"{options.model} {options.precision}"), None
    header("Scorer", *tasks, "Mean", "Against the first row")
    for name in options.scorers:
        model = HarnessModel(executor, SCORERS[name], journal=journal)
        own = [marks(one.evaluate(model, options.rows), task) for task, one in tasks.items()]
        mean = Marks([task for one in own for task in one.tasks])
        first = first or mean
        gain = "" if mean is first else f"{mean - first:+.1f}"
        row(f"`{name}`", *(f"{one.value:.1f}" for one in own), f"{mean:.1f}", gain)
