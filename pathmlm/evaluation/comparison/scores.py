"""Each system's metrics, with paired bootstrap intervals of its differences from the first (Koehn 2004)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pathmlm.data.schema.roles import Row
from pathmlm.evaluation.comparison.outputs import Outputs
from pathmlm.evaluation.faults import FAULT_METRICS
from pathmlm.evaluation.metrics import metric_of_rows, resamples, row_scores, signatures
from pathmlm.plugins import Metric

COMPARED = ("bleu", "chrf", "rougeL", "rougeLsum", *FAULT_METRICS)
RESAMPLES, OWN_RESAMPLES = 1000, 200
"""A user's metric is computed from the texts each time, and so gets fewer."""

Comparison = dict[str, Any]
"""JSON, as `pathmlm compare` writes it."""


def compare(
    systems: Sequence[Outputs], rows: Sequence[Row], tokenizer: str | None, lowercase: bool, own: Mapping[str, Metric]
) -> Comparison:
    references, sources = [row.targets for row in rows], [row.source or "" for row in rows]
    built_in = {name: "bleu_lowercase" if lowercase and name == "bleu" else name for name in COMPARED}
    entries: list[dict[str, Any]] = []
    first: dict[str, np.ndarray] = {}
    for system in systems:
        entry: dict[str, object] = {name: getattr(system, name) for name in ("name", "steps", "passes", "seconds")}
        metrics = {
            name: metric_of_rows(kind, system.texts, references, sources, tokenizer) for name, kind in built_in.items()
        }
        metrics |= {name: partial(_on_rows, metric, system.texts, rows) for name, metric in own.items()}
        for name, metric in metrics.items():
            drawn = np.array(
                [metric(some) for some in resamples(len(rows), OWN_RESAMPLES if name in own else RESAMPLES)]
            )
            value = metric(np.arange(len(rows)))
            entry |= {name: value, f"{name}_stderr": float(drawn.std())}
            if entries:
                entry[f"{name}_difference"] = value - entries[0][name]
                entry[f"{name}_interval"] = np.percentile(drawn - first[name], [2.5, 97.5]).tolist()
            first.setdefault(name, drawn)
        entries.append(entry | {"settings": system.settings})
    scores = [row_scores(system.texts, references, tokenizer) for system in systems]
    samples = [
        {
            "source": row.source,
            "references": row.targets,
            "outputs": [{"text": system.texts[at], **own[at]} for system, own in zip(systems, scores, strict=True)],
        }
        for at, row in enumerate(rows)
    ]
    found = {"systems": entries, "metrics": list(first), "rows": len(rows)}
    signed = signatures(references, tokenizer)
    uncased = signed.pop("bleu_lowercase")
    return found | {"signatures": signed | ({"bleu": uncased} if lowercase else {}), "samples": samples}


def _on_rows(metric: Metric, texts: Sequence[str], rows: Sequence[Row], drawn: np.ndarray) -> float:
    return metric(
        [texts[at] for at in drawn], [rows[at].targets for at in drawn], [rows[at].source or "" for at in drawn]
    )
