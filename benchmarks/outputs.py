"""What the generation benchmarks share: decoded outputs, kept on disk, and bootstrap intervals."""

import argparse
import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import pathmlm
from pathmlm.data.columns import Columns
from pathmlm.data.rows import read_references
from pathmlm.decoding.orders import ORDERS
from pathmlm.evaluation.metrics import bleu_counts, corpus_bleu, resamples, rouge_scores
from pathmlm.files import write_text
from pathmlm.sequences import batched

BATCH = 32
ONE_TOKEN_PER_STEP = {"steps": 512}  # steps are capped at the target's length
TUNING_ROWS = 128
HAND_WRITTEN = [{"steps": 4, "order": order} for order in ORDERS if order != "learned"]


@dataclass
class Estimate:
    """A figure, and the same on each bootstrap resample of the rows. Differences are paired."""

    values: np.ndarray  # the figure first

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.values[1:], [2.5, 97.5])
        return low, high

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.values - other.values)

    def share_of(self, whole: "Estimate") -> "Estimate":
        """In per cent."""
        return Estimate(100 * self.values / whole.values)

    def __format__(self, spec: str) -> str:
        low, high = self.interval
        return f"{self.value:{spec}} ({low:{spec}} to {high:{spec}})"


@dataclass
class Outputs:
    """One system's texts for all rows."""

    texts: list[str]
    passes: float
    references: list[tuple[str, ...]]

    @cached_property
    def bleu(self) -> Estimate:
        counts = bleu_counts(self.texts, self.references)
        samples = np.arange(len(counts)), *resamples(len(counts))
        return Estimate(np.array([corpus_bleu(counts[rows].sum(0)) for rows in samples]))

    @cached_property
    def rouge_l(self) -> Estimate:
        scores = rouge_scores(self.texts, self.references, "rougeL")
        return Estimate(np.array([scores.mean(), *(scores[rows].mean() for rows in resamples(len(scores)))]))


class Bench:
    """Decodes one file. Outputs are kept under the model's files, the settings and the sources."""

    def __init__(self, file: Path, precision: str, limit: int | None = None) -> None:
        self.rows = read_references(str(file), Columns())[:limit]
        self.sources, self.precision = [row.source or "" for row in self.rows], precision

    def decode(self, model: Path, **settings: Any) -> Outputs:
        def write(sources: list[str]) -> list[tuple[str, int]]:
            results = _load(model, self.precision).generate(sources, batch_size=BATCH, **settings)
            return [(result.text, result.passes) for result in results]

        return self.kept(model, settings, write)

    def best(self, model: Path, options: list[dict[str, Any]]) -> dict[str, Any]:
        """The settings with the highest BLEU."""
        found = [self.decode(model, **settings).bleu.value for settings in options]
        for settings, bleu in zip(options, found, strict=True):
            print(f"Tuning {model}: {bleu:.1f} with {flags(settings)}", file=sys.stderr)
        return options[found.index(max(found))]

    def kept(self, model: Path, settings: Any, write: Callable[[list[str]], list[tuple[str, int]]]) -> Outputs:
        """`write` gives a batch's texts with their passes."""
        key = json.dumps([digest(model), self.precision, settings, self.sources], sort_keys=True)
        file = Path("runs/outputs") / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if not file.exists():
            print(f"Decoding {model} with {settings}", file=sys.stderr, flush=True)
            write_text(
                file, json.dumps([text for batch in batched(self.sources, BATCH) for text in write(list(batch))])
            )
        texts, passes = zip(*json.loads(file.read_text()), strict=True)
        return Outputs(list(texts), fmean(passes), [row.targets for row in self.rows])


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data_dir", type=Path, required=True, help="The folder that holds e2e_nlg/ and the others.")
    parser.add_argument("--precision", default="fp32", help="fp32 as published, or bf16: faster where it is native.")
    return parser


def flags(settings: dict[str, Any]) -> str:
    return "`" + " ".join(f"--{name} {value}" for name, value in settings.items()) + "`"


@lru_cache(maxsize=1)
def _load(model: Path, precision: str) -> pathmlm.PathMLM:
    return pathmlm.load(model, precision=precision)


@lru_cache
def digest(model: Path) -> str:
    if not (files := sorted(model.glob("*.safetensors"))):
        raise SystemExit(f"{model} is missing. Train it first: see docs/results.md.")
    return "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
