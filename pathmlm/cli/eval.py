"""pathmlm eval"""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import rich
from jsonargparse import Namespace

from pathmlm.cli.flags import inference_parser, output_path, placed, settings_of
from pathmlm.data.columns import Columns
from pathmlm.data.rows import read_references
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, at_least, refuse
from pathmlm.evaluation.baselines import causal_backend, is_causal
from pathmlm.evaluation.questions import QuestionColumns, holds_questions
from pathmlm.evaluation.report import generation_table, provenance, signature_lines, task_table
from pathmlm.evaluation.systems import against_references, causal_on_tasks, masked_on_tasks
from pathmlm.files import write_text
from pathmlm.inference.generator import Generator
from pathmlm.inference.inputs import few_shot_examples
from pathmlm.inference.journal import Journal
from pathmlm.inference.loading import open_executor
from pathmlm.inference.resuming import identity, journal_of
from pathmlm.scoring.settings import Scoring

if TYPE_CHECKING:
    from pathmlm.evaluation.tasks import Tasks

DECODING, SCORING = ({field.name for field in fields(kind)} for kind in (Decoding, Scoring))


def main(arguments: list[str]) -> None:
    parser = inference_parser("eval", "Run zero-shot --tasks, or the questions or references of an --input file.")
    parser.add_argument(
        "--tasks", help="Tasks of lm-evaluation-harness, or the suite `reasoning`, separated by commas."
    )
    parser.add_argument("--data_dir", help="Read the tasks' data from DATA_DIR/task/split.jsonl, not from the hub.")
    parser.add_argument("--limit", type=int, help="Use only the first rows.")
    parser.add_argument("--bleu_tokenizer", help="One of sacreBLEU's, such as zh. Default: chosen from the references.")
    parser.add_class_arguments(Scoring, as_group=False, skip=DECODING & SCORING)
    parser.add_class_arguments(QuestionColumns, "questions")
    parsed = parser.parse(arguments)
    if bool(parsed.tasks) == bool(parsed.input):
        raise InputError("give either --tasks NAMES or --input FILE.")
    refuse([*at_least(1, parsed, "limit", prefix="--"), *at_least(0, parsed, "shots", prefix="--")])
    given = {word[2:].partition("=")[0] for word in arguments if word.startswith("--")}
    _refuse_idle(given, {"data_dir"} if parsed.input else {"examples"}, "--tasks" if parsed.input else "--input")
    scoring, decoding = settings_of(Scoring, parsed), settings_of(Decoding, parsed)
    path = output_path(parsed.output, parsed)

    def journal(weights: str) -> Journal:
        return Journal(path and journal_of(path), identity(weights, *parser.flags_and_defaults(parsed)))

    with placed(parsed, path) as placement:
        tasks, network = _tasks(parsed), None
        causal = tasks is not None and is_causal(parsed.model)
        _refuse_unused(given, tasks, causal)
        if tasks and causal:
            backend, weights = causal_backend(parsed.model, placement, parsed.batch_size)
            report = causal_on_tasks(backend, tasks, parsed.limit, journal(weights))
        elif tasks:
            with open_executor(parsed.model, placement, identified=bool(path)) as executor:
                network = executor.network
                report = masked_on_tasks(executor, tasks, scoring, decoding, parsed.limit, journal(network.fingerprint))
        else:
            columns = settings_of(Columns, parsed.columns)
            rows = read_references(parsed.input, columns)[: parsed.limit]
            examples = few_shot_examples(parsed.examples, parsed.shots, columns)
            with open_executor(parsed.model, placement, identified=bool(path)) as executor:
                network, generator = executor.network, Generator(executor, decoding, examples)
                report = against_references(generator, rows, parsed.bleu_tokenizer, journal(generator.fingerprint))
        report["pathmlm"] = provenance(dict(parsed.items()), network) | report["pathmlm"]
        rich.print(task_table(report) if tasks else generation_table(report["results"]))
        if not tasks:
            print(signature_lines(report["signatures"]))
        if path:
            write_text(path, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
            journal_of(path).unlink(missing_ok=True)


def _refuse_unused(given: set[str], tasks: "Tasks | None", causal: bool) -> None:
    if not tasks:
        _refuse_idle(given, SCORING - DECODING, "--tasks or a file of choices")
        return
    kinds = tasks.kinds()
    _refuse_idle(given, {"bleu_tokenizer"}, "a file of references")
    _refuse_idle(given, DECODING - SCORING if "generate_until" not in kinds else set(), "tasks that generate")
    _refuse_idle(given, SCORING - DECODING if kinds == {"generate_until"} else set(), "tasks that score")
    if causal:
        _refuse_idle(given, (DECODING | SCORING | {"devices", "compile"}) - {"batch_size"}, "a masked LM")


def _refuse_idle(given: set[str], idle: set[str], needed: str) -> None:
    refuse(f"--{name} applies only with {needed}." for name in sorted(given & idle))


def _tasks(parsed: Namespace) -> "Tasks | None":
    columns = settings_of(QuestionColumns, parsed.questions)
    if parsed.input and (
        settings_of(Columns, parsed.columns) != Columns() or not holds_questions(parsed.input, columns)
    ):
        return None
    from pathmlm.evaluation.tasks import Tasks  # the harness takes seconds to import

    if parsed.input:
        return Tasks.of_file(parsed.input, columns, parsed.examples, parsed.shots)
    names = [name.strip() for name in parsed.tasks.split(",")]
    return Tasks(names, Path(parsed.data_dir) if parsed.data_dir else None, parsed.shots)
