"""Show Mask-Predict beside path selection on the demo's validation rows.

python examples/compare.py runs/demo/model [runs/demo-path/model]
"""

import json
import sys
from pathlib import Path
from statistics import fmean

import pathmlm

STEPS, SHOWN = 3, 3

rows = [
    json.loads(line) for line in (Path(__file__).parents[1] / "data/weather_validation.jsonl").read_text().splitlines()
]
sources = [row["source"] for row in rows]

lm = pathmlm.load(sys.argv[1])
results = {
    "Mask-Predict": lm.generate(sources, steps=STEPS),
    "4 paths": lm.generate(sources, steps=STEPS, paths=4),
}
if len(sys.argv) > 2:
    results["path-optimised"] = pathmlm.load(sys.argv[2]).generate(sources, steps=STEPS)

differing = [i for i in range(len(rows)) if len({outputs[i].text for outputs in results.values()}) > 1]
print(
    f"\n{STEPS} steps. The methods differ on {len(differing)} of {len(rows)} rows; the first ones, with their scores:"
)
for i in differing[:SHOWN]:
    print(f"\n{sources[i]}")
    for name, outputs in results.items():
        print(f"  {name:15} {outputs[i].score:6.2f}  {outputs[i].text}")

print(f"\nAll {len(rows)} rows      score  passes  equal to a reference")
for name, outputs in results.items():
    right = sum(output.text in row["references"] for output, row in zip(outputs, rows, strict=True))
    print(f"  {name:15}{fmean(o.score for o in outputs):5.2f}  {fmean(o.passes for o in outputs):6.1f}  {right}")
