"""pathmlm eval"""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import rich
from jsonargparse import Namespace

from pathmlm.cli.flags import inference_parser, output_path, placed, settings_of
from pathmlm.data.schema.columns import Columns, QuestionColumns
from pathmlm.data.schema.questions import holds_questions
from pathmlm.data.schema.rows import read_references
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError, at_least, refuse
from pathmlm.evaluation.curves import checkpoints_of, curve_lines, curve_page, curve_table
from pathmlm.evaluation.harness.baselines import baseline_backend, baseline_kind
from pathmlm.evaluation.metrics import own_metrics
from pathmlm.evaluation.report import generation_table, provenance, signature_lines, task_table
from pathmlm.evaluation.systems import Report, against_references, baseline_on_tasks, masked_on_tasks
from pathmlm.files import write_text
from pathmlm.inference.generator import Generator
from pathmlm.inference.inputs import few_shot_examples
from pathmlm.inference.journal import Journal
from pathmlm.inference.loading import Placement, open_executor
from pathmlm.inference.resuming import identity, journal_of
from pathmlm.plugins import code_hash
from pathmlm.scoring.config import DEFAULT_SCORER, Scoring

if TYPE_CHECKING:
    from pathmlm.evaluation.harness.tasks import Tasks

DECODING, SCORING = ({field.name for field in fields(kind)} for kind in (Decoding, Scoring))


def main(arguments: list[str]) -> None:
    parser = inference_parser("eval", "Run zero-shot --tasks, or the questions or references of an --input file.")
    parser.add_argument(
        "--tasks", help="Tasks of lm-evaluation-harness, or the suite `reasoning`, separated by commas."
    )
    parser.add_argument("--data_dir", help="Read the tasks' data from DATA_DIR/task/split.jsonl, not from the hub.")
    parser.add_argument("--include_path", help="A folder with your own tasks, as the harness's YAML files.")
    parser.add_argument("--checkpoints", choices=["all"], help="Evaluate every checkpoint that a run folder has kept.")
    parser.add_argument("--report", help="With --checkpoints: write an HTML page with each metric's curve.")
    parser.add_argument("--metric", action="append", default=[], help="Your own metric of the texts: module.function.")
    parser.add_argument("--limit", type=int, help="Use only the first rows.")
    parser.add_argument("--bleu_tokenizer", help="One of sacreBLEU's, such as zh. Default: chosen from the references.")
    parser.add_class_arguments(Scoring, as_group=False, skip=DECODING & SCORING)
    parser.add_class_arguments(QuestionColumns, "questions")
    parsed = parser.parse(arguments)
    if bool(parsed.tasks) == bool(parsed.input):
        raise InputError("give either --tasks NAMES or --input FILE.")
    refuse([*at_least(1, parsed, "limit", prefix="--"), *at_least(0, parsed, "shots", prefix="--")])
    given = {word[2:].partition("=")[0] for word in arguments if word.startswith("--")}
    _refuse_idle(
        given, {"data_dir", "include_path"} if parsed.input else {"examples"}, "--tasks" if parsed.input else "--input"
    )
    _refuse_idle(given, set() if parsed.checkpoints else {"report"}, "--checkpoints")
    settings_of(Scoring, parsed), settings_of(Decoding, parsed)  # to refuse them before the tasks are loaded
    path, page = output_path(parsed.output, parsed), output_path(parsed.report, parsed)
    checkpoints = checkpoints_of(Path(parsed.model)) if parsed.checkpoints else {}

    def journal(weights: str, scorer: str | None = None) -> Journal:
        flags, defaults = parser.flags_and_defaults(parsed)
        return Journal(
            path and journal_of(path), identity(weights, flags | {"scorer": scorer or DEFAULT_SCORER}, defaults)
        )

    with placed(parsed, path) as placement:
        tasks = _tasks(parsed)
        _refuse_unused(given, tasks, tasks is not None and baseline_kind(parsed.model) is not None)
        if checkpoints:
            reports = {
                step: _evaluate(str(file), parsed, placement, tasks, journal) for step, file in checkpoints.items()
            }
            report: Report = {"checkpoints": [{"step": step} | own for step, own in reports.items()]}
            rich.print(curve_table(reports))
            print(curve_lines(reports))
            if page:
                write_text(page, curve_page(parsed.model, reports))
        else:
            report = _evaluate(parsed.model, parsed, placement, tasks, journal)
            rich.print(task_table(report) if tasks else generation_table(report["results"]))
            if not tasks:
                print(signature_lines(report["signatures"]))
        if path:
            write_text(path, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
            journal_of(path).unlink(missing_ok=True)


def _evaluate(
    model: str, parsed: Namespace, placement: Placement, tasks: "Tasks | None", journal: Callable[..., Journal]
) -> Report:
    decoding, network = settings_of(Decoding, parsed), None
    if tasks and (kind := baseline_kind(model)):
        backend, weights = baseline_backend(model, kind, placement, parsed.batch_size)
        report = baseline_on_tasks(backend, tasks, parsed.limit, journal(weights))
    elif tasks:
        with open_executor(model, placement, identified=bool(parsed.output)) as executor:
            network, scoring = executor.network, settings_of(Scoring, parsed).for_model(executor.network.layout)
            weights = network.fingerprint + code_hash(scoring.scorer, decoding.order, decoding.choice)
            report = masked_on_tasks(executor, tasks, scoring, decoding, parsed.limit, journal(weights, scoring.scorer))
    else:
        columns, own = settings_of(Columns, parsed.columns), own_metrics(parsed.metric, "--metric")
        rows = read_references(parsed.input, columns)[: parsed.limit]
        examples = few_shot_examples(parsed.examples, parsed.shots, columns)
        with open_executor(model, placement, identified=bool(parsed.output)) as executor:
            network, generator = executor.network, Generator(executor, decoding, examples)
            report = against_references(generator, rows, parsed.bleu_tokenizer, own, journal(generator.fingerprint))
    return report | {"pathmlm": provenance(dict(parsed.items()) | {"model": model}, network) | report["pathmlm"]}


def _refuse_unused(given: set[str], tasks: "Tasks | None", is_baseline: bool) -> None:
    if not tasks:
        _refuse_idle(given, SCORING - DECODING, "--tasks or a file of choices")
        return
    kinds = tasks.kinds()
    _refuse_idle(given, {"bleu_tokenizer", "metric"}, "a file of references")
    _refuse_idle(given, DECODING - SCORING if "generate_until" not in kinds else set(), "tasks that generate")
    _refuse_idle(given, SCORING - DECODING if kinds == {"generate_until"} else set(), "tasks that score")
    if is_baseline:
        _refuse_idle(given, (DECODING | SCORING | {"devices", "compile"}) - {"batch_size"}, "a masked LM")


def _refuse_idle(given: set[str], idle: set[str], needed: str) -> None:
    refuse(f"--{name} applies only with {needed}." for name in sorted(given & idle))


def _tasks(parsed: Namespace) -> "Tasks | None":
    columns = settings_of(QuestionColumns, parsed.questions)
    if parsed.input and (
        settings_of(Columns, parsed.columns) != Columns() or not holds_questions(parsed.input, columns)
    ):
        return None
    from pathmlm.evaluation.harness.tasks import Tasks  # the harness takes seconds to import

    if parsed.input:
        return Tasks.of_file(parsed.input, columns, parsed.examples, parsed.shots)
    names = [name.strip() for name in parsed.tasks.split(",")]
    data_dir, own = (Path(name) if name else None for name in (parsed.data_dir, parsed.include_path))
    return Tasks.named(names, data_dir, parsed.shots, own)
