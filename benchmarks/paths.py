"""What paths and preferences add, beside their controls, as tables for docs/results.md.

python benchmarks/paths.py runs/e2e DATA/e2e_nlg/validation.jsonl

It opens runs/e2e-paths, the student and the teacher that its config names, and runs/e2e-plain as the control of equal
training.
"""

import argparse
from itertools import permutations
from pathlib import Path

import numpy as np
import yaml
from common.tables import header, row

import pathmlm
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import read_references
from pathmlm.decoding.rerank.judge import judged
from pathmlm.decoding.similarity import bleu
from pathmlm.evaluation.metrics import generation_metrics, metric_of_rows, resamples
from pathmlm.plugins import Candidate
from pathmlm.text.languages import words

CONTROLS = {
    "one path": {"paths": 1},
    "2 steps": {"steps": 2, "paths": 1},
    "4 samples": {"samples": 4, "temperature": 0.7},
    "2 lengths": {"lengths": 2},
}
EVERY = 4
"""The ceilings of eight paths, and those before preferences, are for every so-manyth row."""


def drawn_bleu(texts: list[str], rows: list[Row]) -> np.ndarray:
    """Lower-cased BLEU of all rows, then of each bootstrap sample. The samples are the same for all systems."""
    metric = metric_of_rows("bleu_lowercase", texts, [one.targets for one in rows], [])
    return np.array([metric(some) for some in (np.arange(len(rows)), *resamples(len(rows)))])


def difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    low, high = np.percentile((ours - theirs)[1:], [2.5, 97.5])
    return f"{ours[0] - theirs[0]:+.1f} ({low:+.1f} to {high:+.1f})"


def beams_of(results: list[pathmlm.Generation]) -> list[list[Candidate]]:
    """The best by value first."""
    return [[Candidate(one.text, one.score) for one in (best, *best.alternatives)] for best in results]


def picked(beams: list[list[Candidate]], scores: list[list[float]]) -> list[str]:
    return [beam[np.argmax(own)].text for beam, own in zip(beams, scores, strict=True)]


def ceiling(name: str, beams: list[list[Candidate]], greedy: list[str], rows: list[Row]) -> None:
    """The best text of each beam is picked by its sentence BLEU on the references."""
    rewards = [[bleu(text, one.targets) for text, _ in beam] for beam, one in zip(beams, rows, strict=True)]
    pairs = [[a < b for a, b in permutations(range(len(own)), 2) if own[a] > own[b]] for own in rewards]
    counts = np.array([(sum(own), len(own)) for own in pairs])
    right = [100 * np.divide(*counts[some].sum(0)) for some in (slice(None), *resamples(len(rows), 1000))]
    gain = difference(drawn_bleu(picked(beams, rewards), rows), drawn_bleu(greedy, rows))
    row(name, len(rows), gain, f"{right[0]:.1f} ± {np.std(right[1:]):.1f}")


def main(prefix: str, data: str, precision: str) -> None:
    rows = read_references(data, Columns())
    sources = [one.source for one in rows]
    config = yaml.safe_load(Path(f"{prefix}-paths/config.yaml").read_bytes())
    names = f"{prefix}-paths", f"{prefix}-plain", config["model"]["name"], config["preference"]["judge"]
    lm, plain, student, teacher = (pathmlm.load(name, precision=precision) for name in names)
    results = {"plain training": plain.generate(sources, steps=1)}
    results["plain training, 4 paths by log-probability"] = plain.generate(sources, steps=1, paths=4)
    results |= {name: lm.generate(sources, **settings) for name, settings in CONTROLS.items()}
    results["4 paths"] = lm.generate(sources, n_best=4)
    texts, beams = {name: [one.text for one in own] for name, own in results.items()}, beams_of(results["4 paths"])
    verdicts = judged(teacher._network, sources, beams)
    texts["4 paths, by the teacher"] = picked(beams, [scores for scores, _ in verdicts])
    held = [[len({*words(one)} & {*words(text)}) for text, _ in beam] for one, beam in zip(sources, beams, strict=True)]
    texts["4 paths, by the source's words"] = picked(beams, held)

    scores, bases = {name: drawn_bleu(own, rows) for name, own in texts.items()}, ("one path", "4 paths")
    header("System", "Passes", "BLEU", *(f"Against {name}" for name in bases), "Complete, %", "Repeating, %")
    for name, own in scores.items():
        passes = f"{np.mean([one.passes for one in results[name]]):.1f}" if name in results else ""
        faults = generation_metrics(texts[name], [one.targets for one in rows], errors=False, sources=sources)
        shares = (f"{faults[fault]:.1f}" for fault in ("complete", "repeating"))
        row(name, passes, f"{own[0]:.1f} ± {own[1:].std():.1f}", *(difference(own, scores[b]) for b in bases), *shares)
    header("Paths", "Rows", "Ceiling over one path, BLEU", "Pairs ranked rightly, %")
    ceiling("4", beams, texts["one path"], rows)
    sources, rows = sources[::EVERY], rows[::EVERY]
    ceiling("8", beams_of(lm.generate(sources, n_best=8)), texts["one path"][::EVERY], rows)
    greedy = [one.text for one in student.generate(sources, steps=1)]
    for paths in (4, 8):
        found = student.generate(sources, steps=1, n_best=paths)
        ceiling(f"{paths}, before preferences", beams_of(found), greedy, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix")
    parser.add_argument("data")
    parser.add_argument("--precision", default="int8")
    main(**vars(parser.parse_args()))
