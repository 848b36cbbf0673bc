"""pathmlm eval"""

import json
from dataclasses import asdict, fields
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import rich

from pathmlm.api import check_device
from pathmlm.cli.flags import few_shot_prefix, identity, inference_parser, opened, output_path, settings_of
from pathmlm.data.columns import Columns
from pathmlm.data.rows import read_references
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, at_least, refuse
from pathmlm.evaluation.baselines import causal_backend, is_causal
from pathmlm.evaluation.metrics import generation_metrics
from pathmlm.evaluation.questions import QuestionColumns, holds_questions
from pathmlm.evaluation.report import generation_table, provenance, task_table
from pathmlm.files import write_text
from pathmlm.inference.generator import Generator
from pathmlm.inference.journal import Journal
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
    parser.add_class_arguments(Scoring, as_group=False, skip=DECODING & SCORING)
    parser.add_class_arguments(QuestionColumns, "questions")
    parsed = parser.parse(arguments)
    if bool(parsed.tasks) == bool(parsed.input):
        raise InputError("give either --tasks NAMES or --input FILE.")
    refuse([*at_least(1, parsed, "limit", prefix="--"), *at_least(0, parsed, "shots", prefix="--")])
    given = {word[2:].partition("=")[0] for word in arguments if word.startswith("--")}
    _refuse_idle(given, {"data_dir"} if parsed.input else {"examples"}, "--tasks" if parsed.input else "--input")
    settings_of(Scoring, parsed), settings_of(Decoding, parsed)
    parsed.device = str(check_device(parsed.device, parsed.precision))
    path = output_path(parsed.output, parsed)
    journal = path and path.with_name(f"{path.name}.journal")
    if tasks := _tasks(parsed):
        kinds = tasks.kinds()
        _refuse_idle(given, DECODING - SCORING if "generate_until" not in kinds else set(), "tasks that generate")
        _refuse_idle(given, SCORING - DECODING if kinds == {"generate_until"} else set(), "tasks that score")
        if causal := is_causal(parsed.model):
            _refuse_idle(given, (DECODING | SCORING | {"devices", "compile"}) - {"batch_size"}, "a masked LM")
        report = (_run_causal if causal else _run_masked)(parsed, tasks, journal)
        table = task_table(report)
    else:
        _refuse_idle(given, SCORING - DECODING, "--tasks or a file of choices")
        report = _compare_with_references(parsed, journal)
        table = generation_table(report["results"])
    rich.print(table)
    if path and journal:
        write_text(path, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
        journal.unlink(missing_ok=True)


def _refuse_idle(given: set[str], idle: set[str], needed: str) -> None:
    refuse(f"--{name} applies only with {needed}." for name in sorted(given & idle))


def _tasks(parsed: Any) -> "Tasks | None":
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


def _run_masked(parsed: Any, tasks: "Tasks", journal: Path | None) -> dict[str, Any]:
    from pathmlm.evaluation.harness import HarnessModel

    with opened(parsed) as (network, spread):
        kept = Journal(journal, identity(parsed, network.fingerprint))
        model = HarnessModel(network, settings_of(Scoring, parsed), settings_of(Decoding, parsed), spread, kept)
        report = tasks.evaluate(model, parsed.limit)
    decoding = {"decoding": asdict(model.decoding)} if "generate_until" in tasks.kinds() else {}
    counts = {"requests": model.requests, "truncated_contexts": model.truncated}
    return report | {
        "pathmlm": provenance(parsed, network) | {"settings": asdict(model.settings), **decoding, **counts}
    }


def _run_causal(parsed: Any, tasks: "Tasks", journal: Path | None) -> dict[str, Any]:
    from pathmlm.evaluation.harness import CausalModel

    backend, weights = causal_backend(parsed.model, parsed.device, parsed.precision, parsed.batch_size)
    model = CausalModel(backend, Journal(journal, identity(parsed, weights)))
    report = tasks.evaluate(model, parsed.limit)
    return report | {
        "pathmlm": provenance(parsed) | {"requests": model.requests, "truncated_contexts": model.truncated}
    }


def _compare_with_references(parsed: Any, journal: Path | None) -> dict[str, Any]:
    rows, prefix = (
        read_references(parsed.input, settings_of(Columns, parsed.columns))[: parsed.limit],
        few_shot_prefix(parsed),
    )
    prompts = [prefix + (row.source or "") for row in rows]
    with opened(parsed) as (network, spread):
        generator = Generator(network, settings_of(Decoding, parsed), spread)
        cut = generator.check((row.number, prompt) for row, prompt in zip(rows, prompts, strict=True))
        outputs = Journal(journal, identity(parsed, network.fingerprint)).answers(
            "Generating",
            prompts,
            lambda missing: ((r.text, r.passes) for r in generator.run(prompts[i] for i in missing)),
        )
    texts, passes = zip(*outputs, strict=True)
    metrics = generation_metrics(texts, [row.targets for row in rows]) | {"passes": fmean(passes), "rows": len(rows)}
    ours = provenance(parsed, network) | {"settings": asdict(generator.settings), "truncated_contexts": cut.count}
    samples = [{"source": row.source, "text": text} for row, text in zip(rows, texts, strict=True)]
    return {"results": metrics, "pathmlm": ours, "samples": samples}
