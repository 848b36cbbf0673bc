"""The E2E recipes, unchanged, on question generation: the first 1,000 validation rows of squad_qg.

python benchmarks/squad_qg.py --data_dir DATA
"""

from pathlib import Path

from outputs import HAND_WRITTEN, ONE_TOKEN_PER_STEP, TUNING_ROWS, Bench, arguments, flags
from tables import header, row

BASE, STAGE = Path("runs/squad-qg/model"), Path("runs/squad-qg-path/model")

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    bench = Bench(options.data_dir / "squad_qg/validation.jsonl", options.precision, 1000)
    tuning = Bench(BASE.parent / "holdout.jsonl", options.precision, TUNING_ROWS)
    systems = [(BASE, {"steps": 4}), (BASE, ONE_TOKEN_PER_STEP), (STAGE, tuning.best(STAGE, HAND_WRITTEN))]
    first = bench.decode(BASE, steps=4)
    header("Model", "Decoding", "Passes", "ROUGE-L", "Against the first row", "BLEU", "Against the first row")
    for model, settings in (*systems, (STAGE, {"steps": 4})):
        found = bench.decode(model, **settings)
        pairs = (found.rouge_l, first.rouge_l), (found.bleu, first.bleu)
        figures = (text for own, other in pairs for text in (f"{own:.1f}", f"{own - other:+.1f}"))
        row(model.parent.name, flags(settings), f"{found.passes:.1f}", *figures)
