"""Evaluating a model: on tasks, or against references. Each way gives a report in the harness's format."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pathmlm.data.schema.prompts import prompt_for
from pathmlm.data.schema.roles import Row
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError
from pathmlm.evaluation.harness.baselines import baseline_backend, baseline_kind
from pathmlm.evaluation.metrics import generation_metrics, row_scores, signatures
from pathmlm.evaluation.report import versions
from pathmlm.inference.generator import Examples, Generator, fingerprint_with
from pathmlm.inference.journal import Journal
from pathmlm.inference.loading import Placement, open_executor
from pathmlm.plugins import Metric, code_hash
from pathmlm.scoring.config import Scoring
from pathmlm.text.layout import Layout

if TYPE_CHECKING:  # the harness takes seconds to import
    from pathmlm.evaluation.harness.tasks import Tasks

Report = dict[str, Any]
"""JSON, as the harness gives it. What is ours stands under `pathmlm`."""


@dataclass(frozen=True)
class Evaluator:
    """With a `journal`, results are kept as they come, and the same call continues after an interruption."""

    placement: Placement
    scoring: Scoring
    decoding: Decoding
    journal: Path | None = None

    def on_tasks(self, model: str, tasks: "Tasks", limit: int | None) -> Report:
        from pathmlm.evaluation.harness.models import BaselineModel, HarnessModel

        if kind := baseline_kind(model):
            backend, weights, layout = baseline_backend(model, kind, self.placement, self.scoring.batch_size)
            baseline = BaselineModel(backend, self._journal(weights), layout)
            return tasks.evaluate(baseline, limit) | {"pathmlm": self._facts(model) | baseline.counts()}
        with open_executor(model, self.placement, identified=bool(self.journal)) as executor:
            if executor.network.layout.attention == "causal":
                raise InputError(f"tasks need this model as a folder. Make one: pathmlm export {model} FOLDER")
            weights = fingerprint_with(executor.network, self.decoding) + code_hash(self.scoring.scorer)
            ours = HarnessModel(executor, self.scoring, self.decoding, self._journal(weights))
            report = tasks.evaluate(ours, limit)
        if ours.settings.scorer == "choice":  # whose scores are no sums over tokens, to be divided by a length
            for values in (*report["results"].values(), *chain.from_iterable(report["samples"].values())):
                if any(key.partition(",")[0] == "acc" for key in values):
                    for key in [key for key in values if key.startswith("acc_norm")]:
                        del values[key]
        facts = self._facts(model, executor.network.layout) | {"settings": asdict(ours.settings)} | ours.counts()
        return report | {
            "pathmlm": facts | ({"decoding": asdict(ours.decoding)} if "generate_until" in tasks.kinds() else {})
        }

    def against_references(
        self, model: str, rows: Sequence[Row], examples: Examples, tokenizer: str | None, own: Mapping[str, Metric]
    ) -> Report:
        """`tokenizer` is BLEU's, and `own` are a user's metrics."""
        references = [row.targets for row in rows]
        signed = signatures(references, tokenizer)  # first, since it refuses a tokeniser that cannot be used
        with open_executor(model, self.placement, identified=bool(self.journal)) as executor:
            generator = Generator(executor, self.decoding, examples)
            cut = generator.check((row.number, row.asked) for row in rows)
            outputs = self._journal(generator.fingerprint).answers(
                "Generating",
                [prompt_for(generator.layout, row.asked, examples.before(row.asked)).text for row in rows],
                lambda missing: (
                    (r.text, r.passes) for r in generator.run(generator.encode(rows[i].asked for i in missing))
                ),
            )
        texts, passes = zip(*outputs, strict=True)
        sources = [row.source or "" for row in rows]
        metrics = generation_metrics(texts, references, tokenizer=tokenizer, sources=sources)
        metrics = {name: value for name, value in metrics.items() if name.removesuffix("_stderr") not in own}
        metrics |= {name: metric(texts, references, sources) for name, metric in own.items()}
        facts = self._facts(model, generator.layout) | {"settings": asdict(generator.settings)}
        return {
            "results": metrics | {"passes": fmean(passes), "rows": len(rows)},
            "signatures": signed,
            "pathmlm": facts | {"truncated_contexts": cut.count},
            "samples": [
                {"source": row.source, "text": text, "references": row.targets, "passes": count, **score}
                for row, text, count, score in zip(
                    rows, texts, passes, row_scores(texts, references, tokenizer), strict=True
                )
            ],
        }

    def _journal(self, weights: str) -> Journal:
        return Journal(
            self.journal, self.placement.identity(self.decoding, replace(self.scoring, batch_size=None), weights)
        )

    def _facts(self, model: str, layout: Layout | None = None) -> dict[str, object]:
        """What a reader needs, beside the settings, to make a result again."""
        placement = self.placement
        facts = {
            "model": model,
            "precision": placement.precision,
            "device": str(placement.device),
            "versions": versions(),
        }
        own = {"layout": layout.kind, "attention": layout.attention, "layout_version": layout.version} if layout else {}
        return {**facts, "devices": placement.devices, **own}
