"""BLEU on all E2E validation rows against seconds per text, for runs/e2e-path and the fine-tuned distilgpt2.

python benchmarks/quality.py --data_dir DATA
"""

from functools import partial
from pathlib import Path

import causal
import peers
from outputs import Bench, arguments
from tables import header, row
from timing import Times, in_turn

import pathmlm

STAGE = Path("runs/e2e-path/model")
OURS = [("fp32", 4), ("int8", 4), ("fp32", 10)]
TIMED_ROWS = 8

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    file = options.data_dir / "e2e_nlg/validation.jsonl"
    bench, writer, quantised = Bench(file, "fp32"), causal.Writer(causal.MODEL), causal.Writer(causal.MODEL)
    quantised.model = peers.packed(quantised.model, int8=True)
    outputs = {f"pathmlm, {steps} steps, {p}": Bench(file, p).decode(STAGE, steps=steps) for p, steps in OURS}
    writers = {"distilgpt2, fp32": writer, "distilgpt2, int8": quantised}
    outputs |= {name: bench.kept(causal.MODEL, name, own) for name, own in writers.items()}
    models = {precision: pathmlm.load(STAGE, precision=precision) for precision in ("fp32", "int8")}
    writers = {f"pathmlm, {steps} steps, {p}": partial(models[p].generate, steps=steps) for p, steps in OURS} | writers
    sources = bench.sources[:: len(bench.sources) // TIMED_ROWS][:TIMED_ROWS]
    times = in_turn({name: lambda w=write: [w([s]) for s in sources] for name, write in writers.items()}, rounds=3)
    header("System", "Passes", "BLEU", "Against the first row", "Seconds per text")
    first = next(iter(outputs.values())).bleu
    for name, found in outputs.items():
        gain = "" if found.bleu is first else f"{found.bleu - first:+.1f}"
        row(name, f"{found.passes:.1f}", f"{found.bleu:.1f}", gain, f"{Times(times[name].values / TIMED_ROWS):.2f}")
