"""pathmlm eval"""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from pathmlm.cli.flags import add_settings_flags, inference_parser, output_paths, placement_of, settings_of
from pathmlm.data.schema.columns import Columns, QuestionColumns
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError, at_least, refuse
from pathmlm.evaluation.report import generation_table, signature_lines, task_table
from pathmlm.files import write_text
from pathmlm.inference.journal import journal_of
from pathmlm.scoring.config import Scoring

if TYPE_CHECKING:
    from pathmlm.evaluation.harness.tasks import Tasks

EXAMPLE = "pathmlm eval FacebookAI/roberta-base --tasks arc_easy,piqa --limit 100 --output results.json"
USUAL = """tasks data_dir input output overwrite limit shots examples scorer steps paths metric checkpoints batch_size
    device devices precision"""
DECODING, SCORING = ({field.name for field in fields(kind)} for kind in (Decoding, Scoring))


def main(arguments: list[str]) -> None:
    parser = inference_parser("eval", "Run zero-shot --tasks, or the questions or references of an --input file.")
    parser.add_argument("--tasks", help="The harness's tasks, or the suite `reasoning`, separated by commas.")
    parser.add_argument("--data_dir", help="Read the tasks' data from DATA_DIR/task/split.jsonl, not from the hub.")
    parser.add_argument("--include_path", help="A folder with your own tasks, as the harness's YAML files.")
    parser.add_argument("--checkpoints", choices=["all"], help="Evaluate every checkpoint that a run folder has kept.")
    parser.add_argument("--report", help="With --checkpoints: write an HTML page with each metric's curve.")
    parser.add_argument("--metric", action="append", default=[], help="Your own metric of the texts: module.function.")
    parser.add_argument("--limit", type=int, help="Use only the first rows.")
    parser.add_argument("--bleu_tokenizer", help="One of sacreBLEU's, such as zh. Default: chosen from the references.")
    add_settings_flags(parser, Scoring, skip=DECODING)
    parser.add_class_arguments(QuestionColumns, "questions")
    parser.offer_help(arguments, EXAMPLE, USUAL)
    parsed = parser.parse(arguments)
    if bool(parsed.tasks) == bool(parsed.input):
        raise InputError("give either --tasks NAMES or --input FILE.")
    refuse([*at_least(1, parsed, "limit", prefix="--"), *at_least(0, parsed, "shots", prefix="--")])
    given = {word[2:].partition("=")[0] for word in arguments if word.startswith("--")}
    _refuse_idle(
        given, {"data_dir", "include_path"} if parsed.input else {"examples"}, "--tasks" if parsed.input else "--input"
    )
    _refuse_idle(given, set() if parsed.checkpoints else {"report"}, "--checkpoints")
    _run(parsed, given, settings_of(Scoring, parsed), settings_of(Decoding, parsed))


def _run(parsed: Namespace, given: set[str], scoring: Scoring, decoding: Decoding) -> None:
    from pathmlm.data.schema.rows import read_references
    from pathmlm.evaluation import curves
    from pathmlm.evaluation.harness.baselines import baseline_kind
    from pathmlm.evaluation.metrics import own_metrics
    from pathmlm.evaluation.systems import Evaluator, Report
    from pathmlm.inference.inputs import columns_for, few_shot_examples

    (output, page), columns = output_paths(parsed, [".json"]), settings_of(Columns, parsed.columns)
    checkpoints = curves.checkpoints_of(Path(parsed.model)) if parsed.checkpoints else {}
    tasks = _tasks(parsed)
    _refuse_unused(given, tasks, tasks is not None and baseline_kind(parsed.model) is not None)
    evaluator = Evaluator(placement_of(parsed), scoring, decoding, output and journal_of(output))

    def evaluate(model: str) -> Report:
        if tasks:
            report = evaluator.on_tasks(model, tasks, parsed.limit)
        else:
            rows = read_references(parsed.input, columns_for(model, parsed.input, columns))[: parsed.limit]
            own = own_metrics(parsed.metric, "--metric")
            examples = few_shot_examples(model, parsed.examples, parsed.shots, columns)
            report = evaluator.against_references(model, rows, examples, parsed.bleu_tokenizer, own)
        report["pathmlm"] |= {name: parsed[name] for name in ("input", "examples", "shots", "data_dir")}
        return report

    if checkpoints:
        reports = {step: evaluate(str(file)) for step, file in checkpoints.items()}
        report: Report = {"checkpoints": [{"step": step} | own for step, own in reports.items()]}
        print(curves.curve_table(reports))
        print(curves.curve_lines(reports))
        if page:
            write_text(page, curves.curve_page(parsed.model, reports))
    else:
        report = evaluate(parsed.model)
        print(task_table(report) if tasks else generation_table(report["results"]))
        if not tasks:
            print(signature_lines(report["signatures"]))
    if output:
        write_text(output, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
        journal_of(output).unlink(missing_ok=True)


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
    from pathmlm.data.schema.questions import holds_questions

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
