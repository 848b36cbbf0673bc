"""Draws docs/passes.png from the tables in docs/results.md, so that the two agree.

python benchmarks/plot.py
"""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def figures(label: str) -> list[float]:
    """The numbers in the first table row that begins with this cell."""
    found = re.search(rf"^\| {re.escape(label)} \|(.*)", (DOCS / "results.md").read_text(), re.MULTILINE)
    if not found:
        raise SystemExit(f"docs/results.md has no row {label}.")
    return [float(number) for number in re.findall(r"\d+\.\d+", found[1])]


if __name__ == "__main__":
    lines = {  # passes, BLEU, and the ends of its interval
        "fine-tuned, Mask-Predict": [figures(f"`--steps {steps}`")[:4] for steps in (4, 8, 512)],
        "path-optimised": [
            [passes, *figures(label)[:3]] for passes, label in ((2, "`--steps 2`"), (4, "seed 0"), (10, "`--steps 10`"))
        ],
        "control, best hand-written order": [[4, *figures("control")[:3]]],
    }
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, points), marker in zip(lines.items(), "osD", strict=True):
        passes, bleu, low, high = np.array(points).T
        axes.errorbar(passes, bleu, [bleu - low, high - bleu], marker=marker, markersize=4, capsize=2, label=name)
    bleu, low, high = figures("distilgpt2")[:3]
    axes.axhspan(low, high, color="0.9")
    axes.axhline(bleu, color="0.4", linestyle="--", label="distilgpt2, one pass per token")
    axes.set(xscale="log", xlabel="Passes per text", ylabel="BLEU, with 95% intervals")
    axes.set_xticks([2, 4, 8, 16, 32], ["2", "4", "8", "16", "32"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(DOCS / "passes.png", dpi=110)
