"""A run's checkpoints, evaluated one after the other: one table, and a curve for each metric."""

import math
from collections.abc import Mapping
from pathlib import Path

from pathmlm.errors import InputError
from pathmlm.evaluation.report import task_values, values_table
from pathmlm.evaluation.systems import Report
from pathmlm.model.io.checkpoint import read_checkpoint, step_files
from pathmlm.views.chart import Point, chart
from pathmlm.views.page import document

BARS = "▁▂▃▄▅▆▇█"

Reports = Mapping[int, Report]
"""By step."""


def checkpoints_of(run: Path) -> dict[int, Path]:
    """The best ones too."""
    folder = run / "checkpoints"
    files = [*folder.glob("best*.ckpt"), *step_files(folder)]
    if not files:
        raise InputError(f"--checkpoints needs a run folder with checkpoints, and {run} has none.")
    return dict(sorted({read_checkpoint(file)["global_step"]: file for file in files}.items()))


def curve_table(reports: Reports) -> str:
    curves = _curves(reports).items()
    return values_table(["metric", "step"], ((name, x, float(y), e or None) for name, own in curves for x, y, e in own))


def curve_lines(reports: Reports) -> str:
    """For a terminal: a bar for each checkpoint, from the metric's lowest value to its highest."""
    lines = []
    for name, points in _curves(reports).items():
        low, high = min(point.y for point in points), max(point.y for point in points)
        bars = "".join(BARS[round(7 * (point.y - low) / (high - low or 1))] for point in points)
        lines.append(f"{bars}  {name}, {low:.4g} to {high:.4g}")
    return "\n".join(lines)


def curve_page(run: str, reports: Reports) -> str:
    charts = "".join(chart({name: points}, "step", name) for name, points in _curves(reports).items())
    return document(f"Checkpoints of {run}", f'<p>Bars are one standard error.</p><div class="charts">{charts}</div>')


def _curves(reports: Reports) -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {}
    for step, report in reports.items():
        results = report["results"]
        if "signatures" in report:
            names = [name for name in results if not name.endswith("_stderr") and name != "rows"]
            found = [(name, results[name], results.get(f"{name}_stderr")) for name in names]
        else:
            found = [(f"{task}/{metric}", value, error) for task, metric, value, error in task_values(report)]
        for name, value, error in found:
            if isinstance(value, int | float) and math.isfinite(value):
                curves.setdefault(name, []).append(
                    Point(step, value, error if isinstance(error, float) and error > 0 else 0.0)
                )
    return curves
