"""Draws BLEU against passes, from the JSON of `pathmlm compare`.

python benchmarks/plot.py runs/e2e.json docs/images/e2e.svg
"""

import json
import sys
from pathlib import Path

from pathmlm.evaluation.comparison.report import cost_chart

if __name__ == "__main__":
    comparison, picture = map(Path, sys.argv[1:])
    picture.write_text(cost_chart(json.loads(comparison.read_bytes()), "passes"), encoding="utf-8")
