"""The harness's tasks: a model that was trained on other questions, an untouched one, and their peers.

python benchmarks/zero_shot.py --data_dir DATA [--only causal,prompted,trained,untouched,speed]
"""

import argparse
import gzip
import json
import random
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from common.answering import FORMS, Causal, OptionPicker, Prompted
from common.reports import TASKS, Marks, marks, on_tasks
from common.tables import header, row
from common.timing import in_turn
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from scorers import SPLITS, spare_rows

import pathmlm
from pathmlm.evaluation.harness.baselines import BATCH_SIZE, baseline_backend
from pathmlm.evaluation.harness.tasks import Tasks
from pathmlm.inference.loading import choose_placement

FURTHER = {
    "race": "race/test.jsonl",
    "hellaswag": "hellaswag/validation.jsonl.gz",
    "logiqa": "logiqa/test.jsonl",
    "truthfulqa_mc1": "truthfulqa_mc/validation.jsonl",
}
"""The paper's other tasks, with their files. They have a table of their own."""
SAMPLE, OUTPUTS = 1000, Path("runs/outputs")


class Always(OptionPicker):
    """Picks the option in one place, or else the last, whatever the question. It keeps the last requests."""

    def __init__(self, place: int) -> None:
        super().__init__(None)
        self.place = place
        self.asked: list[Instance] = []

    def scores(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        self.asked = requests
        return [(-abs(request.idx - self.place), False) for request in requests]


def majority(tasks: tuple[str, ...], data: Path, rows: int | None) -> list[float]:
    """The harness lists the right answer of SciQ and TruthfulQA in one place every time, so there it is chance."""
    loaded = Tasks(tasks, data, None)
    reports = [loaded.evaluate(Always(place), rows) for place in range(4)]
    sizes = [len(one["filtered_resps"]) for one in reports[0]["samples"].get("truthfulqa_mc1", [])]
    chance = {"sciq": 25, "truthfulqa_mc1": sizes and fmean(100 / size for size in sizes)}
    return [chance.get(task) or max(marks(r, task, metric="acc").value for r in reports) for task in tasks]


def table(columns: dict[str, Marks], tasks: tuple[str, ...], data: Path, rows: int | None) -> None:
    (first, *others), shares = columns.values(), majority(tasks, data, rows)
    header("Task", "Rows", *columns, "Majority class")
    for at, task in enumerate(tasks):
        cells = (f"{Marks([own.tasks[at]]):.1f}" for own in columns.values())
        row(task, f"{len(first.tasks[at]):,}", *cells, f"{shares[at]:.1f}")
    row("Mean", "", *(f"{own:.1f}" for own in columns.values()), f"{fmean(shares):.1f}")
    if others:
        row("Against the first column", "", "", *(f"{own - first:+.1f}" for own in others), "")


def sampled(data: Path) -> Path:
    """A folder with a fixed random sample of each further task."""
    for name in FURTHER.values():
        with (gzip.open if name.endswith(".gz") else open)(data / name, "rb") as file:
            lines = file.read().splitlines()
        (sample := OUTPUTS / "sample" / name.removesuffix(".gz")).parent.mkdir(parents=True, exist_ok=True)
        sample.write_bytes(b"\n".join(random.Random(0).sample(lines, min(SAMPLE, len(lines)))))
    return OUTPUTS / "sample"


def tables(options: argparse.Namespace) -> list[tuple[tuple[str, ...], Path]]:
    """The tasks of each table, and their folder."""
    every = {"nine": (TASKS, options.data_dir), "further": (tuple(FURTHER), sampled(options.data_dir))}
    return [every[name] for name in options.tables]


def causal(options: argparse.Namespace) -> None:
    model = Causal(options.peer)
    for tasks, data in tables(options):
        table({options.peer: marks(Tasks(tasks, data, None).evaluate(model, None), *tasks)}, tasks, data, None)


def prompted(options: argparse.Namespace) -> dict[str, Any]:
    """This peer answers in the form that does better on rows that are not reported. Its report is kept."""
    name, rows, manager = options.prompted_peer, options.prompted_rows, TaskManager()
    if not (file := OUTPUTS / f"{Path(name).name}-{rows}.json").exists():
        spare = {task: spare_rows(options.data_dir, task, manager) for task in SPLITS}

        def on_spare_rows(form: str) -> float:
            model = Prompted(name, form)
            return fmean(marks(one.evaluate(model, 50), task, metric="acc").value for task, one in spare.items())

        print(forms := {form: on_spare_rows(form) for form in FORMS})
        model, samples = Prompted(name, max(forms, key=forms.get)), {}
        for tasks, data in ((TASKS, options.data_dir), (FURTHER, sampled(options.data_dir))):
            samples |= Tasks(tasks, data, None, manager).evaluate(model, rows)["samples"]
        file.write_text(json.dumps({"samples": samples}))
    return json.loads(file.read_text())


def trained(options: argparse.Namespace) -> None:
    name, rows = str(options.trained), options.prompted_rows
    for tasks, data in tables(options):
        ours = on_tasks(options.trained, tasks, data, None, "--precision", options.trained_precision)
        table({name: marks(ours, *tasks, metric="acc")}, tasks, data, None)
        rivals = {options.prompted_peer: prompted(options), name: ours}
        table({one: marks(own, *tasks, metric="acc", rows=rows) for one, own in rivals.items()}, tasks, data, rows)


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
    parts = {part.__name__: part for part in (causal, prompted, trained, untouched, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", default=",".join(parts))
    parser.add_argument("--tables", nargs="+", choices=["nine", "further"], default=["nine", "further"])
    parser.add_argument("--trained", type=Path, default=Path("runs/reasoning-large/model"))
    parser.add_argument("--untouched", default="FacebookAI/roberta-base")
    parser.add_argument("--peer", default="openai-community/gpt2")
    parser.add_argument("--prompted_peer", default="google/flan-t5-base")
    parser.add_argument("--prompted_rows", type=int, default=200, help="Of each task.")
    parser.add_argument("--trained_precision", default="int8", help="The peers run in fp32.")
    parser.add_argument("--untouched_precision", default="int8")
    parser.add_argument("--rows", type=int, default=500, help="Of each task, for the untouched model.")
    parser.add_argument("--without", nargs="*", default=[], help="Tasks that the untouched model leaves out.")
    parser.add_argument("--timed_rows", type=int, default=5, help="Of each task.")
    options = parser.parse_args()
    for name in options.only.split(","):
        parts[name](options)
