"""Results as tables, and the record of what made them."""

from importlib.metadata import version
from typing import Any

from rich import box
from rich.table import Table

from pathmlm import __version__
from pathmlm.model.network import Network


def provenance(model: str, network: Network) -> dict[str, Any]:
    """What a reader needs, beside the settings, to make a result again."""
    libraries = ("torch", "transformers", "lm-eval", "sacrebleu", "torchmetrics")
    return {
        "model": model,
        "layout": network.layout.kind,
        "attention": network.layout.attention,
        "device": str(network.device),
        "dtype": str(network.backbone.dtype).removeprefix("torch."),
        "versions": {"pathmlm": __version__, **{name: version(name) for name in libraries}},
    }


def task_table(report: dict[str, Any]) -> Table:
    table = Table("task", "rows", "metric", "value", "standard error", box=box.MARKDOWN)
    for task, values in report["results"].items():
        rows = str(report["n-samples"].get(task, {}).get("effective", ""))
        for key, value in values.items():
            metric, comma, kind = key.partition(",")
            if comma and not metric.endswith("_stderr"):
                table.add_row(task, rows, metric, _number(value, 4), _number(values.get(f"{metric}_stderr,{kind}"), 4))
    return table


def generation_table(metrics: dict[str, float]) -> Table:
    table = Table("metric", "value", "standard error", box=box.MARKDOWN)
    for name, value in metrics.items():
        if not name.endswith("_stderr"):
            table.add_row(name, _number(value, 2), _number(metrics.get(f"{name}_stderr"), 2))
    return table


def _number(value: object, digits: int) -> str:
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value) if isinstance(value, int) else ""
