"""What path optimisation gains on all E2E validation rows, and when several paths are worth their cost.

python benchmarks/paths.py --data_dir DATA [--only search,gain,plot]

Whatever has a choice is chosen on sources that the training runs held out.
"""

from pathlib import Path
from statistics import fmean

import causal
from matplotlib.figure import Figure
from outputs import HAND_WRITTEN, ONE_TOKEN_PER_STEP, TUNING_ROWS, Bench, Outputs, arguments, flags
from tables import header, row

BASE, CONTROL = Path("runs/e2e/model"), Path("runs/e2e-control/model")
SEEDS = STAGE, _ = Path("runs/e2e-path/model"), Path("runs/e2e-path-seed1/model")

PATHS, EQUAL_STEPS = {"steps": 4, "paths": 3}, {"steps": 10}
SAMPLES = [{"steps": 4, "samples": 3, "temperature": temperature} for temperature in (0.3, 0.7)]
"""Three samples share their first pass, as three paths do, so both cost what ten steps cost."""


def search(bench: Bench, tuning: Bench) -> None:
    def rivals(choice: str) -> list[dict]:
        return [PATHS | {"choice": choice}, tuning.best(STAGE, [own | {"choice": choice} for own in SAMPLES])]

    both = max(map(rivals, ("stored", "consensus")), key=lambda two: mean_bleu(tuning, two))
    one, paths = bench.decode(STAGE, steps=4).bleu, bench.decode(STAGE, **both[0]).bleu
    header("Decoding", "BLEU", "Against four steps", "Against the paths")
    for settings in (*both, EQUAL_STEPS):
        bleu = bench.decode(STAGE, **settings).bleu
        row(flags(settings), f"{bleu:.1f}", f"{bleu - one:+.1f}", "" if settings is both[0] else f"{bleu - paths:+.1f}")


def mean_bleu(bench: Bench, options: list[dict]) -> float:
    return fmean(bench.decode(STAGE, **settings).bleu.value for settings in options)


def gain(bench: Bench, tuning: Bench) -> None:
    fast, slow = bench.decode(BASE, steps=4).bleu, bench.decode(BASE, **ONE_TOKEN_PER_STEP).bleu
    by_hand = tuning.best(STAGE, HAND_WRITTEN)
    stages = [(bench.decode(model, steps=4).bleu, bench.decode(model, **by_hand).bleu) for model in SEEDS]
    plain = tuning.best(CONTROL, HAND_WRITTEN)
    control = bench.decode(CONTROL, **plain).bleu
    print(f"\nThe distance from four steps to one token per step: {slow - fast:.1f} BLEU")
    header("Model", "Order", "BLEU", "Distance closed, %", "Against the control", f"Against `{by_hand['order']}`")
    row("control", f"`{plain['order']}`", f"{control:.1f}", f"{(control - fast).share_of(slow - fast):.0f}", "", "")
    for seed, (learned, written) in enumerate(stages):
        gains = (f"{learned - other:+.1f}" for other in (control, written))
        row(f"seed {seed}", "`learned`", f"{learned:.1f}", f"{(learned - fast).share_of(slow - fast):.0f}", *gains)


def plot(bench: Bench, tuning: Bench) -> None:
    lines: dict[str, list[Outputs]] = {
        "fine-tuned, Mask-Predict": [bench.decode(BASE, **s) for s in ({"steps": 4}, {"steps": 8}, ONE_TOKEN_PER_STEP)],
        "path-optimised": [bench.decode(STAGE, steps=steps) for steps in (2, 4, 10)],
        "control, best hand-written order": [bench.decode(CONTROL, **tuning.best(CONTROL, HAND_WRITTEN))],
        f"distilgpt2, {causal.trained_steps()} training steps": [causal.decoded(bench)],
    }
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, points), marker in zip(lines.items(), "osD^", strict=True):
        errors = [[abs(point.bleu.interval[side] - point.bleu.value) for point in points] for side in (0, 1)]
        passes, values = [point.passes for point in points], [point.bleu.value for point in points]
        axes.errorbar(passes, values, errors, marker=marker, markersize=4, capsize=2, label=name)
    axes.set(xscale="log", xlabel="Passes per text", ylabel="BLEU, with 95% intervals")
    axes.set_xticks([2, 4, 8, 16, 32], ["2", "4", "8", "16", "32"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs/passes.png", dpi=110)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", default="search,gain,plot")
    options = parser.parse_args()
    reported = Bench(options.data_dir / "e2e_nlg/validation.jsonl", options.precision)
    held_out = Bench(BASE.parent / "holdout.jsonl", options.precision, TUNING_ROWS)
    for part in (search, gain, plot):
        if part.__name__ in options.only:
            part(reported, held_out)
