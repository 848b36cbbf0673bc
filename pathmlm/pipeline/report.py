"""The end of `fit`: choosing how to decode on half of the held-out rows, and judging the result on the other half."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from textwrap import fill
from typing import Any, NamedTuple

import torch

from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import read_references
from pathmlm.decoding.config import Decoding
from pathmlm.evaluation.comparison.outputs import Outputs
from pathmlm.evaluation.comparison.report import comparison_page, formatted
from pathmlm.evaluation.comparison.scores import compare
from pathmlm.evaluation.metrics import generation_metrics
from pathmlm.files import write_text
from pathmlm.inference.generator import generate
from pathmlm.inference.loading import choose_placement, int8_is_faster, open_network
from pathmlm.model.io.card import model_card
from pathmlm.model.io.checkpoint import load_any, model_type, stored_usage
from pathmlm.model.io.folder import save_network
from pathmlm.model.network import Network
from pathmlm.model.runtime.optimize import AUTOREGRESSIVE
from pathmlm.pipeline.plan import Plan
from pathmlm.randomness import seed_at

log = logging.getLogger(__name__)

REPORT = "report.txt"
"""It is written last."""
AS_GOOD = 0.5
"""How many points a quicker setting may lose."""
TOLERATED = {"bleu": -2, "rougeL": -2, "complete": -5, "repeating": 5}
"""How far the student may be from the teacher, in points, and still be the one to use."""
MOST_ROWS, TIMED_ROWS, SHOWN_ROWS = 1000, 12, 3


class DecodingChoice(NamedTuple):
    """How to decode, and the model opened for that."""

    network: Network
    settings: Decoding
    int8: bool
    score: float


def finish(plan: Plan, folder: Path, device: torch.device) -> None:
    """Write the model with its chosen settings, the page, and the report's text."""
    teacher, given = plan.stages["student"].get("path.teacher.model"), plan.given["validation"]
    columns = stored_usage(str(folder / "paths/model")).columns if given else {}
    rows = read_references(given or str(folder / "paths/holdout.jsonl"), Columns(**columns))
    rows = sorted(rows, key=lambda row: seed_at("report", row.key))[:MOST_ROWS]
    choosing, judging = rows[: len(rows) // 2], rows[len(rows) // 2 :]

    stage, (student, settings, int8, _) = _better_stage(folder, device, choosing)
    network = load_any(str(stage / "model"))
    network.usage = replace(network.usage, steps=settings.steps, paths=settings.paths, int8=int8)

    systems = [_outputs("student", student, settings, judging)]
    if teacher:
        precision = "int8" if int8 and model_type(teacher) in AUTOREGRESSIVE else "auto"
        peer = open_network(teacher, choose_placement(device, precision))
        systems.insert(0, _outputs("teacher", peer, Decoding(), judging))
    comparison, recipe = compare(systems, judging, None, False, {}), (stage / "config.yaml").read_text("utf-8")
    save_network(network, folder / "model", model_card(network, "by `pathmlm fit`", recipe, comparison["systems"][-1]))
    verdict = _verdict(comparison["systems"], len(judging), folder, teacher)
    verdict += f" The student takes steps={settings.steps} and paths={settings.paths}, which other rows chose."
    verdict += " On those it was better before the preference stage, which is left out." * (stage.name == "student")
    write_text(folder / "report.html", comparison_page(comparison, plan.given["train"], verdict))
    lines = []
    for at, row in enumerate(judging[:SHOWN_ROWS]):
        lines += [f"source   {row.source!r}", *(f"{one.name}  {one.texts[at]!r}" for one in systems), ""]
    lines += [
        formatted(comparison, "text"),
        fill(verdict, 110, break_long_words=False, break_on_hyphens=False),
        f"{folder / 'report.html'} has more.\n",
    ]
    write_text(folder / REPORT, "\n".join(lines))


def _choose(model: Path, device: torch.device, rows: Sequence[Row]) -> DecodingChoice:
    """The quickest settings that are as good as any."""
    usual = open_network(str(model), choose_placement(device, "auto"))
    int8, steps = int8_is_faster(device) and usual.packed, usual.usage.steps
    network = open_network(str(model), choose_placement(device, "int8")) if int8 else usual
    searches = [Decoding(1, 1), Decoding(2, 1), Decoding(steps, 4), *[Decoding(4, 1)] * (steps != 1)]  # quickest first
    scores = {search: _score(network, search, rows) for search in searches}
    chosen = next(search for search in searches if scores[search] >= max(scores.values()) - AS_GOOD)
    if int8 and scores[chosen] < (score := _score(usual, chosen, rows)) - AS_GOOD:
        return DecodingChoice(usual, chosen, False, score)
    return DecodingChoice(network, chosen, int8, scores[chosen])


def _better_stage(folder: Path, device: torch.device, rows: Sequence[Row]) -> tuple[Path, DecodingChoice]:
    """A few steps of preferences can do harm. The student is then taken as it was before them."""
    log.info("\nChoosing the steps and paths on %d held-out sources.", len(rows))
    choice = _choose(folder / "paths/model", device, rows)
    before = open_network(str(folder / "student/model"), choose_placement(device, "int8" if choice.int8 else "auto"))
    if _score(before, Decoding(), rows) > choice.score + AS_GOOD:
        return folder / "student", _choose(folder / "student/model", device, rows)
    return folder / "paths", choice


def _score(network: Network, settings: Decoding, rows: Sequence[Row]) -> float:
    """The mean of BLEU and ROUGE-L, plus a tenth of the share of complete texts, less a tenth of repeating ones'."""
    texts = [one.text for one in generate(network, [row.asked for row in rows], replace(settings, truncate=True))]
    found = generation_metrics(
        texts, [row.targets for row in rows], errors=False, sources=[row.source or "" for row in rows]
    )
    return (found["bleu"] + found["rougeL"]) / 2 + (found["complete"] - found["repeating"]) / 10


def _outputs(name: str, network: Network, settings: Decoding, rows: Sequence[Row]) -> Outputs:
    """Its seconds are those of one text at a time, as the first rows take."""
    settings, seconds = replace(settings, truncate=True), []
    results = generate(network, [row.asked for row in rows], settings)
    for row in rows[:TIMED_ROWS]:
        start = time.perf_counter()
        generate(network, [row.asked], settings)
        seconds.append(time.perf_counter() - start)
    passes = fmean(one.passes for one in results)
    return Outputs(name, [one.text for one in results], settings.steps, passes, median(seconds) * len(rows))


def _verdict(systems: Sequence[dict[str, Any]], rows: int, folder: Path, teacher: str | None) -> str:
    student = systems[-1]
    if not teacher:
        return f"Use the student, {folder}. With no teacher, there is nothing to set beside it."
    times = [f"{1000 * one['seconds'] / rows:.0f} ms" for one in systems]
    speed = f"One text takes the student {times[1]}, and the teacher {times[0]} under transformers, unserved."
    worse = [
        f"{student[name]:.1f} against {systems[0][name]:.1f} in `{name}`"
        for name, limit in TOLERATED.items()
        if student[f"{name}_difference"] / limit > 1
    ]
    if worse:
        return f"Use the teacher, {teacher}: the student has {', '.join(worse)}. More --minutes may close that. {speed}"
    if student["seconds"] >= systems[0]["seconds"]:
        return f"Use the teacher, {teacher}: the student is about as good, but no faster. {speed}"
    return f"Use the student, {folder}: it is about as good or better, and faster. {speed}"
