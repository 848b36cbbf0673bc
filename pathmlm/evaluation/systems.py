"""Evaluating a model: on tasks, or against references. Each way gives a report in the harness's format."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pathmlm.data.schema.prompts import prompt_for
from pathmlm.data.schema.rows import Row
from pathmlm.decoding.config import Decoding
from pathmlm.evaluation.metrics import generation_metrics, row_scores, signatures
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.inference.journal import Journal
from pathmlm.plugins import Metric
from pathmlm.scoring.config import Scoring

if TYPE_CHECKING:  # the harness takes seconds to import
    from lm_eval.models.huggingface import HFLM

    from pathmlm.evaluation.harness.tasks import Tasks

Report = dict[str, Any]
"""JSON, as the harness gives it. What is ours stands under `pathmlm`."""


def masked_on_tasks(
    executor: Executor, tasks: "Tasks", scoring: Scoring, decoding: Decoding, limit: int | None, journal: Journal
) -> Report:
    from pathmlm.evaluation.harness.models import HarnessModel

    model = HarnessModel(executor, scoring, decoding, journal)
    report = tasks.evaluate(model, limit)
    if model.settings.scorer == "choice":  # whose scores are no sums over tokens, to be divided by a length
        for values in (*report["results"].values(), *chain.from_iterable(report["samples"].values())):
            if any(key.partition(",")[0] == "acc" for key in values):
                for key in [key for key in values if key.startswith("acc_norm")]:
                    del values[key]
    decoded = {"decoding": asdict(model.decoding)} if "generate_until" in tasks.kinds() else {}
    return report | {"pathmlm": {"settings": asdict(model.settings), **decoded, **model.counts()}}


def baseline_on_tasks(backend: "HFLM", tasks: "Tasks", limit: int | None, journal: Journal) -> Report:
    from pathmlm.evaluation.harness.models import BaselineModel

    model = BaselineModel(backend, journal)
    return tasks.evaluate(model, limit) | {"pathmlm": model.counts()}


def against_references(
    generator: Generator, rows: Sequence[Row], tokenizer: str | None, own: Mapping[str, Metric], journal: Journal
) -> Report:
    """`tokenizer` is BLEU's, and `own` are a user's metrics."""
    references = [row.targets for row in rows]
    signed = signatures(references, tokenizer)  # first, since it refuses a tokeniser that cannot be used
    cut = generator.check((row.number, row.asked) for row in rows)
    outputs = journal.answers(
        "Generating",
        [prompt_for(generator.layout, row.asked, generator.examples).text for row in rows],
        lambda missing: ((r.text, r.passes) for r in generator.run(generator.encode(rows[i].asked for i in missing))),
    )
    texts, passes = zip(*outputs, strict=True)
    metrics = generation_metrics(texts, references, tokenizer=tokenizer)
    metrics |= {name: metric(texts, references, [row.source or "" for row in rows]) for name, metric in own.items()}
    scores = row_scores(texts, references, tokenizer)
    return {
        "results": metrics | {"passes": fmean(passes), "rows": len(rows)},
        "signatures": signed,
        "pathmlm": {"settings": asdict(generator.settings), "truncated_contexts": cut.count},
        "samples": [
            {"source": row.source, "text": text, "references": row.targets, "passes": count, **score}
            for row, text, count, score in zip(rows, texts, passes, scores, strict=True)
        ],
    }
