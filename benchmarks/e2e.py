"""BLEU of runs/e2e by steps and order, on all E2E validation rows.

python benchmarks/e2e.py --data_dir DATA
"""

from pathlib import Path

from outputs import ONE_TOKEN_PER_STEP, Bench, arguments, flags
from tables import header, row

MODEL = Path("runs/e2e/model")

SETTINGS = [{"steps": 4}, {"steps": 8}, ONE_TOKEN_PER_STEP, {"steps": 4, "order": "spaced"}]

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    bench = Bench(options.data_dir / "e2e_nlg/validation.jsonl", options.precision)
    header("Decoding", "Passes", "BLEU", "Against Mask-Predict at equal steps")
    for settings in SETTINGS:
        outputs, plain = bench.decode(MODEL, **settings), bench.decode(MODEL, steps=settings["steps"])
        gain = f"{outputs.bleu - plain.bleu:+.1f}" if len(settings) > 1 else ""
        row(flags(settings), f"{outputs.passes:.1f}", f"{outputs.bleu:.1f}", gain)
