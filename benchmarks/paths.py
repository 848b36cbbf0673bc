"""What a beam holds, and how well its values rank it, as a table for docs/results.md.

python benchmarks/paths.py runs/e2e-value DATA/e2e_nlg/validation.jsonl

The ceiling is the BLEU of the best text of each beam, picked by its sentence BLEU on the references.
"""

import argparse
from itertools import permutations

import numpy as np
from common.tables import header, row

import pathmlm
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.rows import read_references
from pathmlm.decoding.similarity import bleu
from pathmlm.evaluation.comparison.outputs import Outputs
from pathmlm.evaluation.comparison.scores import compare
from pathmlm.evaluation.metrics import resamples


def main(model: str, data: str, steps: int | None, precision: str) -> None:
    lm, rows = pathmlm.load(model, precision=precision), read_references(data, Columns())
    sources, accuracies = [one.asked for one in rows], []
    systems = [Outputs("1", [one.text for one in lm.generate(sources, steps=steps, paths=1)])]
    for paths in (4, 8):
        best, counts = [], []
        for result, own in zip(lm.generate(sources, steps=steps, paths=paths, n_best=paths), rows, strict=True):
            beam = [(bleu(one.text, own.targets), one.score, one.text) for one in (result, *result.alternatives)]
            right = [a[1] > b[1] for a, b in permutations(beam, 2) if a[0] > b[0]]
            best.append(max(beam)[2])
            counts.append((sum(right), len(right)))
        systems.append(Outputs(str(paths), best))
        drawn = [np.divide(*np.array(counts)[some].sum(0)) for some in resamples(len(rows), 1000)]
        accuracies.append(f"{100 * np.divide(*np.sum(counts, 0)):.1f} ± {100 * np.std(drawn):.1f}")
    header("Paths", "Ceiling over one path, BLEU", "Pairs ranked rightly, %")
    for entry, accuracy in zip(compare(systems, rows, None, True, {})["systems"][1:], accuracies, strict=True):
        low, high = entry["bleu_interval"]
        row(entry["name"], f"{entry['bleu_difference']:+.1f} ({low:+.1f} to {high:+.1f})", accuracy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--precision", default="auto")
    main(**vars(parser.parse_args()))
