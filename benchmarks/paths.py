"""What path optimisation gains on all E2E validation rows, and when several paths are worth their cost.

python benchmarks/paths.py --data_dir DATA [--only search,gain,peer]

Whatever has a choice is chosen on sources that the training runs held out.
"""

from pathlib import Path
from statistics import fmean

import causal
from outputs import HAND_WRITTEN, ONE_TOKEN_PER_STEP, TUNING_ROWS, Bench, arguments, flags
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


def peer(bench: Bench, tuning: Bench) -> None:
    print(f"\ndistilgpt2 made {causal.trained_steps()} training steps.")
    header("System", "BLEU")
    row(flags({"steps": 2}), f"{bench.decode(STAGE, steps=2).bleu:.1f}")
    row("distilgpt2", f"{causal.decoded(bench).bleu:.1f}")


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", default="search,gain,peer")
    options = parser.parse_args()
    reported = Bench(options.data_dir / "e2e_nlg/validation.jsonl", options.precision)
    held_out = Bench(BASE.parent / "holdout.jsonl", options.precision, TUNING_ROWS)
    for part in (search, gain, peer):
        if part.__name__ in options.only:
            part(reported, held_out)
