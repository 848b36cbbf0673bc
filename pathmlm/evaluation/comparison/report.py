"""A comparison as a table, and as one self-contained page."""

import json
from html import escape
from typing import Any

from pathmlm.evaluation.comparison.scores import Comparison
from pathmlm.views.chart import Point, chart
from pathmlm.views.page import document
from pathmlm.views.tables import TABLES, Table, as_html

TITLES = {"bleu": "BLEU", "chrf": "chrF", "rougeL": "ROUGE-L", "rougeLsum": "ROUGE-Lsum"}
TITLES |= {"complete": "complete", "repeating": "repeating", "exact_match": "exact"}
SHOWN_ROWS, SHOWN_REFERENCES = 20, 3


def formatted(comparison: Comparison, form: str) -> str:
    if form == "json":
        return json.dumps(comparison, indent=2, ensure_ascii=False) + "\n"
    notes = [_caption(comparison), f"BLEU: {comparison['signatures']['bleu']}"]
    notes = [f"% {note}" for note in notes] if form == "latex" else ["", *notes]
    return "\n".join([TABLES[form](_cells(comparison)), *notes, ""])


def cost_chart(comparison: Comparison, cost: str) -> str:
    """BLEU against `passes` or `seconds`, of the systems for which that is known."""
    lines: dict[str, list[Point]] = {}
    for system in comparison["systems"]:
        if system[cost]:
            lines.setdefault(system["name"], []).append(Point(system[cost], system["bleu"], system["bleu_stderr"]))
    name = "passes for a text" if cost == "passes" else f"seconds for {comparison['rows']} texts"
    return chart(lines, name, "BLEU", log_x=True) if lines else ""


def comparison_page(comparison: Comparison, data: str, verdict: str = "") -> str:
    def spread(sample: dict[str, Any]) -> float:
        return max(scores := [output["chrf"] for output in sample["outputs"]]) - min(scores)

    differing = [one for one in comparison["samples"] if len({output["text"] for output in one["outputs"]}) > 1]
    rows = "".join(_row(comparison, one) for one in sorted(differing, key=spread, reverse=True)[:SHOWN_ROWS])
    return document(
        f"Systems on {data}",
        f"<p><strong>{escape(verdict)}</strong></p>"
        * bool(verdict)
        + f"{as_html(_cells(comparison))}<p>{_caption(comparison)} The charts' bars are one standard error.</p>"
        f'<div class="charts">{cost_chart(comparison, "passes")}{cost_chart(comparison, "seconds")}</div>'
        f"<h2>Where the systems differ most</h2><p>The texts differ in {len(differing)} rows. These have the widest "
        f"range of chrF, which stands before each text.</p>{rows}",
    )


def _caption(comparison: Comparison) -> str:
    return (
        f"{comparison['rows']} rows. Passes are for one row, and seconds for all. Beside a score stand its difference "
        "from the first system's and the 95% interval of that, by a paired bootstrap."
    )


def _cells(comparison: Comparison) -> Table:
    def scored(system: dict[str, Any], name: str) -> list[str]:
        digits = 1 if name in TITLES or any(abs(one[name]) > 1 for one in comparison["systems"]) else 3
        if f"{name}_interval" not in system:
            return [f"{system[name]:.{digits}f}", ""]
        change, low, high = (
            f"{one:+z.{digits}f}" for one in (system[f"{name}_difference"], *system[f"{name}_interval"])
        )
        return [f"{system[name]:.{digits}f}", f"{change} ({low}, {high})"]

    has_sentences = any(system["rougeLsum"] != system["rougeL"] for system in comparison["systems"])
    metrics = [name for name in comparison["metrics"] if has_sentences or name != "rougeLsum"]
    cells = [
        ["system", "steps", "passes", "seconds", *(one for m in metrics for one in (TITLES.get(m, m), "difference"))]
    ]
    for system in comparison["systems"]:
        costs = [("steps", "d"), ("passes", ".1f"), ("seconds", ".1f" if (system["seconds"] or 0) >= 1 else ".3f")]
        known = ["" if system[name] is None else format(system[name], form) for name, form in costs]
        cells.append([system["name"], *known, *(cell for name in metrics for cell in scored(system, name))])
    return cells


def _row(comparison: Comparison, sample: dict[str, Any]) -> str:
    names = [one["name"] + (f", {one['steps']} steps" if one["steps"] else "") for one in comparison["systems"]]
    lines = [(name, f"{one['chrf']:.0f}", one["text"]) for name, one in zip(names, sample["outputs"], strict=True)]
    references = sample["references"]
    label = "reference" if len(references) <= SHOWN_REFERENCES else f"reference, of {len(references)}"
    lines += [(label, "", text) for text in references[:SHOWN_REFERENCES]]
    rows = "".join(
        f'<tr><th>{escape(name)}</th><td class="score">{score}</td><td><p>{escape(text)}</p></td></tr>'
        for name, score, text in lines
    )
    return (
        f'<section class="pathmlm"><h2>{escape(sample["source"])}</h2><table class="texts">{rows}</table></section>\n'
    )
