"""Results as tables."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from rich import box
from rich.table import Table


def versions() -> dict[str, str]:
    names = "pathmlm", "torch", "transformers", "lm-eval", "sacrebleu", "rouge-score", "torchmetrics"
    return {name: version(name) for name in names}


def signature_lines(signatures: Mapping[str, str]) -> str:
    """Each metric's signature, whole on its line, so that it can be copied into a paper."""
    return "\n".join(f"{name}: {signature}" for name, signature in signatures.items())


def task_values(report: dict[str, Any]) -> Iterator[tuple[str, str, object, object]]:
    """Each task's metrics, with their values and standard errors."""
    for task, values in report["results"].items():
        for key, value in values.items():
            metric, comma, kind = key.partition(",")
            if comma and not metric.endswith("_stderr"):
                yield task, metric if kind == "none" else key, value, values.get(f"{metric}_stderr,{kind}")


def task_table(report: dict[str, Any]) -> Table:
    cut, requests = report["pathmlm"]["truncated_contexts"], report["pathmlm"]["requests"]
    caption = f"{cut} of {requests} contexts lost their left end." if cut else None
    table = Table("task", "rows", "metric", "value", "standard error", box=box.MARKDOWN, caption=caption)
    for task, metric, value, error in task_values(report):
        rows = str(report["n-samples"].get(task, {}).get("effective", ""))
        table.add_row(task, rows, metric, _number(value, 4), _number(error, 4))
    return table


def generation_table(metrics: dict[str, float]) -> Table:
    table = Table("metric", "value", "standard error", box=box.MARKDOWN)
    for name, value in metrics.items():
        if not name.endswith("_stderr"):
            table.add_row(name, _number(value, 2), _number(metrics.get(f"{name}_stderr"), 2))
    return table


def _number(value: object, digits: int) -> str:
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value) if isinstance(value, int) else ""
