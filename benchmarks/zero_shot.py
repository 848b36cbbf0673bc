"""Untouched masked models beside GPT-2, on the harness's tasks and on one-shot SQuAD.

python benchmarks/zero_shot.py --data_dir DATA [--only tuning,main,squad]

The scorer and the model are chosen on training rows (SciQ: validation), and all reported rows are others.
"""

import argparse
import shutil
from pathlib import Path

from lm_eval.api.instance import Instance
from reports import Marks, evaluated, marks, on_tasks
from tables import header, row

from pathmlm.evaluation.harness import CountingModel
from pathmlm.evaluation.tasks import Tasks

MAIN = {  # the split that the harness evaluates, and the one to tune on
    "arc_easy": ("test", "train"),
    "arc_challenge": ("test", "train"),
    "openbookqa": ("test", "train"),
    "piqa": ("validation", "train"),
    "sciq": ("test", "validation"),
    "winogrande": ("validation", "train"),
    "boolq": ("validation", "train"),
    "copa": ("validation", "train"),
}
SCORERS = "span", "left_to_right", "path", "elbo --draws 8"  # 8 draws cost about what the others do


class Always(CountingModel):
    """Picks the option in one place, whatever the question."""

    def __init__(self, place: int) -> None:
        super().__init__(None)
        self.place = place

    def scores(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        return [(-float(request.idx != self.place), False) for request in requests]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        raise TypeError("this baseline only picks options")

    generate_until = loglikelihood_rolling


def majority(data: Path, rows: int) -> list[float]:
    """The harness lists SciQ's right answer last every time, so there it is chance."""
    tasks = Tasks(list(MAIN), data, None)
    reports = [tasks.evaluate(Always(place), rows) for place in range(4)]
    return [25 if task == "sciq" else max(marks(r, task, metric="acc").value for r in reports) for task in MAIN]


def masked(options: argparse.Namespace, scorer: str) -> list[str]:
    """The flags of a masked model. The causal peer always runs in fp32."""
    return ["--precision", options.precision, "--scorer", *scorer.split()]


def tuned(options: argparse.Namespace) -> tuple[str, str]:
    """The best model under `span`, and then its best scorer."""
    folder = Path("runs/outputs/tuning-rows")
    for task, (reported, spare) in MAIN.items():
        (folder / task).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(options.data_dir / task / f"{spare}.jsonl", folder / task / f"{reported}.jsonl")

    def mean(model: str, scorer: str) -> Marks:
        return marks(on_tasks(model, tuple(MAIN), folder, options.tuning_rows, *masked(options, scorer)), *MAIN)

    header("Model", "Scorer", f"Mean on {options.tuning_rows} tuning rows of each task", "Against the best `span`")
    found = {(model, "span"): mean(model, "span") for model in options.models}
    ours, _ = first = max(found, key=lambda choice: found[choice].value)
    found |= {(ours, scorer): mean(ours, scorer) for scorer in SCORERS}
    for (model, scorer), own in found.items():
        row(model, f"`{scorer}`", f"{own:.1f}", "" if (model, scorer) == first else f"{own - found[first]:+.1f}")
    return max(found, key=lambda choice: found[choice].value)


def table(options: argparse.Namespace, tasks: tuple[str, ...], rows: int, scorer: str) -> None:
    reports = {options.peer: on_tasks(options.peer, tasks, options.data_dir, rows)}
    for model in options.models:
        reports[model] = on_tasks(model, tasks, options.data_dir, rows, *masked(options, scorer))
    header("Model", *tasks, "Mean", "Against the first row")
    for model, report in reports.items():
        mean = marks(report, *tasks)
        gain = "" if model == options.peer else f"{mean - marks(reports[options.peer], *tasks):+.1f}"
        row(model, *(f"{marks(report, task):.1f}" for task in tasks), f"{mean:.1f}", gain)


def squad(options: argparse.Namespace) -> None:
    folder = options.data_dir / "squad"
    flags = "--input", folder / "validation.jsonl.gz", "--examples", folder / "train.jsonl.gz", "--shots", 1
    header("One-shot SQuAD", "Exact match", "F1")
    for model in (options.peer, *options.models):
        precision = "fp32" if model == options.peer else options.precision
        for extra in (), ("--skip_blank", "true"):  # the second only where the first wrote nothing at all
            report = evaluated(model, *flags, "--limit", options.squad_rows, "--precision", precision, *extra)
            figures = (f"{marks(report, 'questions', metric=metric):.1f}" for metric in ("exact_match", "f1"))
            row(" ".join((model, *extra)), *figures)
            if any(sample["filtered_resps"][0] for sample in report["samples"]["questions"]):
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--precision", default="fp32", help="Of the masked models.")
    parser.add_argument("--only", default="tuning,main,squad")
    parser.add_argument("--models", nargs="+", default=["FacebookAI/roberta-base", "answerdotai/ModernBERT-base"])
    parser.add_argument("--peer", default="openai-community/gpt2")
    parser.add_argument("--scorer", default="span", help="Where the tuning is left out.")
    sizes = {"rows": 200, "tuning_rows": 25, "squad_rows": 100}
    for name, rows in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=rows)
    options = parser.parse_args()
    if "tuning" in options.only:
        ours, options.scorer = tuned(options)
        print(f"\nChosen: {ours} with `{options.scorer}`")
    if "main" in options.only:
        table(options, tuple(MAIN), options.rows, options.scorer)
        shares = majority(options.data_dir, options.rows)
        row("majority class", *(f"{share:.1f}" for share in (*shares, sum(shares) / len(shares))), "")
    if "squad" in options.only:
        squad(options)
