"""The E2E recipes, unchanged, on question generation: the first 1,000 validation rows of squad_qg.

python benchmarks/squad_qg.py --data_dir DATA
"""

from itertools import chain
from pathlib import Path

from outputs import HAND_WRITTEN, ONE_TOKEN_PER_STEP, TUNING_ROWS, Bench, arguments, flags
from tables import header, row

BASE, STAGE = Path("runs/squad-qg/model"), Path("runs/squad-qg-path/model")

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    bench = Bench(options.data_dir / "squad_qg/validation.jsonl", options.precision, 1000)
    tuning = Bench(BASE.parent / "holdout.jsonl", options.precision, TUNING_ROWS)
    best = tuning.best(STAGE, HAND_WRITTEN)
    systems = (BASE, {"steps": 4}), (BASE, ONE_TOKEN_PER_STEP), (STAGE, best), (STAGE, {"steps": 4})
    header("Model", "Decoding", "Passes", "ROUGE-L", "Difference", "BLEU", "Difference")
    for group in (systems, ((BASE, {"steps": 2}), (STAGE, {"steps": 2}))):
        outputs = [bench.decode(model, **settings) for model, settings in group]
        first = outputs[0]
        for (model, settings), found in zip(group, outputs, strict=True):
            pairs = (found.rouge_l, first.rouge_l), (found.bleu, first.bleu)
            cells = ((f"{own:.1f}", "" if found is first else f"{own - other:+.1f}") for own, other in pairs)
            row(model.parent.name, flags(settings), f"{found.passes:.1f}", *chain.from_iterable(cells))
