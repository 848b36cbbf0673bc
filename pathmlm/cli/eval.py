"""pathmlm eval"""

import json
import logging
from dataclasses import asdict, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import rich
from tqdm import tqdm

from pathmlm.api import open_network
from pathmlm.cli.inference import inference_parser, output_file, settings_of
from pathmlm.data.rows import Columns, read_references
from pathmlm.decoding.generation import generate
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding, Scoring
from pathmlm.errors import InputError, at_least, refuse
from pathmlm.evaluation.report import generation_table, provenance, task_table

DECODING, SCORING = ({field.name for field in fields(kind)} for kind in (Decoding, Scoring))
ONLY_WITH = {"input": DECODING - SCORING, "tasks": SCORING - DECODING | {"data_dir", "shots"}}


def main(arguments: list[str]) -> None:
    parser = inference_parser("eval", "Run zero-shot --tasks, or generate for --input and compare with its references.")
    parser.add_argument("--tasks", help="Tasks of lm-evaluation-harness, separated by commas.")
    parser.add_argument("--data_dir", help="Read the tasks' data from DATA_DIR/task/split.jsonl, not from the hub.")
    parser.add_argument("--shots", type=int, help="Examples before each question. Default: the task's own, mostly 0.")
    parser.add_argument("--limit", type=int, help="Use only the first rows.")
    parser.add_class_arguments(Scoring, as_group=False, skip=DECODING & SCORING)
    parsed, defaults = parser.parse(arguments), parser.get_defaults()
    if bool(parsed.tasks) == bool(parsed.input):
        raise InputError("give either --tasks NAMES or --input FILE.")
    other = "input" if parsed.tasks else "tasks"
    idle = [
        f"--{name} applies only with --{other}." for name in sorted(ONLY_WITH[other]) if parsed[name] != defaults[name]
    ]
    refuse([*idle, *at_least(1, parsed, "limit", prefix="--"), *at_least(0, parsed, "shots", prefix="--")])
    with output_file(parsed) as file:
        report = _run_tasks(parsed) if parsed.tasks else _compare_with_references(parsed)
        if file:
            print(json.dumps(report, indent=2, ensure_ascii=False), file=file)


def _run_tasks(parsed: Any) -> dict[str, Any]:
    from pathmlm.evaluation.harness import HarnessModel
    from pathmlm.evaluation.tasks import Tasks

    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    settings = replace(settings_of(Scoring, parsed), truncate=True)  # as the harness does for every model
    names = [name.strip() for name in parsed.tasks.split(",")]
    tasks = Tasks(names, Path(parsed.data_dir) if parsed.data_dir else None, parsed.shots)
    model = HarnessModel(open_network(parsed.model, parsed.device, parsed.precision), settings)
    report = tasks.evaluate(model, parsed.limit)
    report["pathmlm"] = provenance(parsed.model, model.network) | {
        "settings": asdict(settings),
        "data_dir": parsed.data_dir,
        "requests": model.requests,
        "truncated_contexts": model.truncated,
    }
    rich.print(task_table(report))
    return report


def _compare_with_references(parsed: Any) -> dict[str, Any]:
    from pathmlm.evaluation.metrics import generation_metrics

    settings = settings_of(Decoding, parsed)
    rows = read_references(parsed.input, settings_of(Columns, parsed.columns))[: parsed.limit]
    network = open_network(parsed.model, parsed.device, parsed.precision)
    settings = Search(network, settings).settings  # with the model's default order spelt out
    results = generate(network, [row.source or "" for row in rows], settings)
    outputs = list(tqdm(results, "Generating", len(rows), disable=None))
    metrics = generation_metrics([output.text for output in outputs], [row.targets for row in rows])
    metrics |= {"passes": fmean(output.passes for output in outputs), "rows": len(rows)}
    rich.print(generation_table(metrics))
    ours = provenance(parsed.model, network) | {"settings": asdict(settings), "input": parsed.input}
    return {"results": metrics, "pathmlm": ours}
