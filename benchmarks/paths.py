"""What path optimisation gains on all E2E validation rows. docs/results.md lists the runs that each table needs.

python benchmarks/paths.py --data_dir DATA [--tables headline control orders search]
"""

from pathlib import Path
from typing import Any

from outputs import ONE_TOKEN_PER_STEP, Bench, Estimate, arguments, flags, header, row

BASE, CONTROL = Path("runs/e2e/model"), Path("runs/e2e-control/model")
SEEDS = [Path("runs/e2e-path/model"), Path("runs/e2e-path-seed1/model")]
STAGE = SEEDS[0]

HAND_ORDERS = [
    {"steps": 4, "order": order} for order in ("confidence", "spaced", "margin", "entropy", "left_to_right", "random")
]


def best(tuning: Bench, model: Path, choices: list[dict[str, Any]]) -> dict[str, Any]:
    return max(choices, key=lambda settings: tuning.decode(model, **settings).bleu.value)


def headline(bench: Bench, tuning: Bench) -> None:
    """How much of the distance from four steps to one token per step the stage closes."""
    fast, slow = bench.decode(BASE, steps=4), bench.decode(BASE, **ONE_TOKEN_PER_STEP)
    header("Model", "Passes", "BLEU", "Distance closed, %")
    row("base, Mask-Predict", f"{fast.passes:.1f}", f"{fast.bleu:.1f}", 0)
    row("base, one token per step", f"{slow.passes:.1f}", f"{slow.bleu:.1f}", 100)
    for seed, model in enumerate(SEEDS):
        outputs = bench.decode(model, steps=4)
        closed = Estimate(100 * (outputs.bleu - fast.bleu).values / (slow.bleu - fast.bleu).values)
        row(f"path-optimised, seed {seed}", f"{outputs.passes:.1f}", f"{outputs.bleu:.1f}", f"{closed:.0f}")


def control(bench: Bench, tuning: Bench) -> None:
    """The same time spent on plain training."""
    settings = best(tuning, CONTROL, HAND_ORDERS)
    plain = bench.decode(CONTROL, **settings).bleu
    header("Control's decoding", "BLEU", *(f"Path-optimised, seed {seed}, less control" for seed in range(len(SEEDS))))
    row(flags(settings), f"{plain:.1f}", *(f"{bench.decode(model, steps=4).bleu - plain:+.1f}" for model in SEEDS))


def orders(bench: Bench, tuning: Bench) -> None:
    """The learned order against Mask-Predict and the best hand-written order, on the same weights."""
    chosen = best(tuning, STAGE, HAND_ORDERS)["order"]
    header("Seed", "Order", "BLEU", "Learned less this")
    for seed, model in enumerate(SEEDS):
        for order in dict.fromkeys(["confidence", chosen]):
            bleu = bench.decode(model, steps=4, order=order).bleu
            row(seed, f"`{order}`", f"{bleu:.1f}", f"{bench.decode(model, steps=4).bleu - bleu:+.1f}")


def search(bench: Bench, tuning: Bench) -> None:
    """Ways to spend about ten passes, all with the same final choice."""
    sampled = best(tuning, STAGE, [{"steps": 4, "samples": 3, "temperature": t} for t in (0.3, 0.7)])
    paths = {"steps": 4, "paths": 3}
    header("Decoding", "Passes", "BLEU", "Three paths less this")
    for settings in (paths, {"steps": 4}, {"steps": 10}, sampled, {"steps": 4, "lengths": 3}):
        outputs = bench.decode(STAGE, **settings)
        gain = "" if settings is paths else f"{bench.decode(STAGE, **paths).bleu - outputs.bleu:+.1f}"
        row(flags(settings), f"{outputs.passes:.1f}", f"{outputs.bleu:.1f}", gain)


TABLES = {table.__name__: table for table in (headline, control, orders, search)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    validation = Bench(options.data_dir / "e2e_nlg/validation.jsonl", options.precision)
    held_out = Bench(BASE.with_name("holdout.jsonl"), options.precision)
    for name in options.tables:
        TABLES[name](validation, held_out)
