"""The harness's tasks: a model that was trained on other questions, an untouched one, and their peers.

python benchmarks/zero_shot.py --data_dir DATA [--only trained,untouched,speed]
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean

from common.reports import TASKS, Marks, marks, on_tasks
from common.tables import header, row
from common.timing import in_turn
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import pathmlm
from pathmlm.evaluation.harness.baselines import BATCH_SIZE, baseline_backend
from pathmlm.evaluation.harness.models import CountingModel
from pathmlm.evaluation.harness.tasks import Tasks
from pathmlm.inference.loading import choose_placement


class Always(CountingModel):
    """Picks the option in one place, whatever the question. It keeps the last requests."""

    def __init__(self, place: int) -> None:
        super().__init__(None)
        self.place = place
        self.asked: list[Instance] = []

    def scores(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        self.asked = requests
        return [(-float(request.idx != self.place), False) for request in requests]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        raise TypeError("this baseline only picks options")

    generate_until = loglikelihood_rolling


def majority(tasks: tuple[str, ...], data: Path, rows: int | None) -> list[float]:
    """The harness lists SciQ's right answer last every time, so there it is chance."""
    loaded = Tasks(tasks, data, None)
    reports = [loaded.evaluate(Always(place), rows) for place in range(4)]
    return [25 if task == "sciq" else max(marks(r, task, metric="acc").value for r in reports) for task in tasks]


def table(columns: dict[str, Marks], tasks: tuple[str, ...], data: Path, rows: int | None) -> None:
    (first, *others), shares = columns.values(), majority(tasks, data, rows)
    header("Task", "Rows", *columns, "Majority class")
    for at, task in enumerate(tasks):
        cells = (f"{Marks([own.tasks[at]]):.1f}" for own in columns.values())
        row(task, f"{len(first.tasks[at]):,}", *cells, f"{shares[at]:.1f}")
    row("Mean", "", *(f"{own:.1f}" for own in columns.values()), f"{fmean(shares):.1f}")
    row("Against the first column", "", "", *(f"{own - first:+.1f}" for own in others), "")


def trained(options: argparse.Namespace) -> None:
    data = options.data_dir
    ours = on_tasks(options.trained, TASKS, data, None, "--precision", options.trained_precision)
    columns = {peer: marks(on_tasks(peer, TASKS, data, None), *TASKS) for peer in (options.peer, options.tuned_peer)}
    table(columns | {str(options.trained): marks(ours, *TASKS, metric="acc")}, TASKS, data, None)


def untouched(options: argparse.Namespace) -> None:
    data, rows, tasks = options.data_dir, options.rows, tuple(task for task in TASKS if task not in options.without)
    ours = on_tasks(options.untouched, tasks, data, rows, "--precision", options.untouched_precision)
    reports = {options.peer: on_tasks(options.peer, TASKS, data, None), options.untouched: ours}
    table({name: marks(report, *tasks, rows=rows) for name, report in reports.items()}, tasks, data, rows)


def speed(options: argparse.Namespace) -> None:
    """All in fp32, on the same requests, tokenising included."""
    Tasks(TASKS, options.data_dir, None).evaluate(recorder := Always(0), options.timed_rows)
    placement = choose_placement("auto", "fp32")
    models = {
        "`choice`": pathmlm.load(options.trained, precision="fp32").harness(scorer="choice"),
        "`span`": pathmlm.load(options.untouched, precision="fp32").harness(scorer="span"),
        "the peer": HFLM(options.peer, device=str(placement.device), dtype="float32", batch_size=BATCH_SIZE),
        "the peer, packed": baseline_backend(options.peer, "causal", placement, None)[0],
    }
    for model in models.values():
        model.loglikelihood(recorder.asked[:4])
    times = in_turn({name: partial(model.loglikelihood, recorder.asked) for name, model in models.items()}, 3, 0)
    header("System", "Questions per second", "`choice` is this many times as fast")
    for name, own in times.items():
        row(name, f"{options.timed_rows * len(TASKS) / own.median:.1f}", f"{own / times['`choice`']:.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (trained, untouched, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", default=",".join(parts))
    parser.add_argument("--trained", type=Path, default=Path("runs/reasoning/model"))
    parser.add_argument("--untouched", default="FacebookAI/roberta-base")
    parser.add_argument("--peer", default="openai-community/gpt2")
    parser.add_argument("--tuned_peer", default="google/flan-t5-small")
    parser.add_argument("--trained_precision", default="bf16", help="The peers run in fp32.")
    parser.add_argument("--untouched_precision", default="int8")
    parser.add_argument("--rows", type=int, default=500, help="Of each task, for the untouched model.")
    parser.add_argument("--without", nargs="*", default=[], help="Tasks that the untouched model leaves out.")
    parser.add_argument("--timed_rows", type=int, default=5, help="Of each task.")
    options = parser.parse_args()
    for name in options.only.split(","):
        parts[name](options)
