"""Results as tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from tabulate import tabulate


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


def task_table(report: dict[str, Any]) -> str:
    cut, requests = report["pathmlm"]["truncated_contexts"], report["pathmlm"]["requests"]
    counts = {task: own.get("effective", "") for task, own in report["n-samples"].items()}
    rows = ((task, counts.get(task, ""), *rest) for task, *rest in task_values(report))
    caption = f"\n\n{cut} of {requests} contexts lost their left end." if cut else ""
    return values_table(["task", "rows", "metric"], rows) + caption


def generation_table(metrics: dict[str, float]) -> str:
    names = (name for name in metrics if not name.endswith("_stderr"))
    return values_table(["metric"], ((name, metrics[name], metrics.get(f"{name}_stderr")) for name in names), digits=2)


def values_table(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 4) -> str:
    """In Markdown. Each row has the cells that `header` names, then a value and its standard error."""
    cells = [(*names, _number(value, digits), _number(error, digits)) for *names, value, error in rows]
    return tabulate(cells, [*header, "value", "standard error"], "github", disable_numparse=True)


def _number(value: object, digits: int) -> str:
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value) if isinstance(value, int) else ""
