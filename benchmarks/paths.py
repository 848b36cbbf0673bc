"""What runs/e2e-path gains over runs/e2e on all E2E validation rows.

python benchmarks/paths.py --data_dir DATA
"""

from pathlib import Path

from outputs import ONE_TOKEN_PER_STEP, Bench, Estimate, arguments, flags
from tables import header, row

BASE, STAGE = Path("runs/e2e/model"), Path("runs/e2e-path/model")

SETTINGS = [{"steps": 4}, {"steps": 4, "order": "spaced"}]

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    bench = Bench(options.data_dir / "e2e_nlg/validation.jsonl", options.precision)
    fast, slow = bench.decode(BASE, steps=4).bleu, bench.decode(BASE, **ONE_TOKEN_PER_STEP).bleu
    learned = bench.decode(STAGE, **SETTINGS[0]).bleu
    print(f"The distance from four steps to one token per step: {slow - fast:.1f} BLEU")
    header("Decoding", "Passes", "BLEU", "Distance closed, %", "Against the first row")
    for settings in SETTINGS:
        outputs = bench.decode(STAGE, **settings)
        closed = Estimate(100 * (outputs.bleu - fast).values / (slow - fast).values)
        gain = "" if settings is SETTINGS[0] else f"{outputs.bleu - learned:+.1f}"
        row(flags(settings), f"{outputs.passes:.1f}", f"{outputs.bleu:.1f}", f"{closed:.0f}", gain)
