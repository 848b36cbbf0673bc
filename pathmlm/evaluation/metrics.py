"""BLEU, chrF and ROUGE against one or several references, on a scale of 0 to 100.

BLEU and chrF are sacreBLEU's own. torchmetrics' BLEU breaks a tie between two reference lengths by their order in the
file, where sacreBLEU takes the shorter, so with many references the two differ.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from torchmetrics.functional.text import rouge_score

from pathmlm.randomness import rng_at

References = Sequence[Sequence[str]]
ROUGES = ("rouge1", "rouge2", "rougeL")
GENERATION_METRICS = ("bleu", "bleu_lowercase", "chrf", *ROUGES)


def generation_metrics(texts: Sequence[str], references: References, errors: bool = True) -> dict[str, float]:
    """All metrics; those ending in `_stderr` are bootstrap standard errors over rows."""
    metrics = {}
    samples = partial(resamples, len(texts), 1000 if errors else 1)
    for name, lowercase in (("bleu", False), ("bleu_lowercase", True)):
        counts = bleu_counts(texts, references, lowercase)
        metrics[name] = corpus_bleu(counts.sum(0))
        metrics[f"{name}_stderr"] = float(np.std([corpus_bleu(counts[rows].sum(0)) for rows in samples()]))
    metrics["chrf"] = CHRF().corpus_score(texts, list(zip_longest(*references))).score
    for name in ROUGES:
        scores = rouge_scores(texts, references, name)
        metrics[name] = float(scores.mean())
        metrics[f"{name}_stderr"] = float(np.std([scores[rows].mean() for rows in samples()]))
    return metrics if errors else {name: metrics[name] for name in GENERATION_METRICS}


def resamples(rows: int, count: int = 1000) -> Iterator[np.ndarray]:
    """`count` times [rows] bootstrap indices. They are always the same, so comparisons of two systems are paired."""
    rng = rng_at("bootstrap")
    return (rng.integers(rows, size=rows, dtype=np.int32) for _ in range(count))


def bleu_counts(texts: Sequence[str], references: References, lowercase: bool = True) -> np.ndarray:
    """[rows, 10] counts that add up over rows: matched and total 1- to 4-grams, the text's and the reference length."""
    metric = BLEU(lowercase=lowercase, effective_order=True)
    scores = (metric.sentence_score(text, own) for text, own in zip(texts, references, strict=True))
    return np.array([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in scores])


def corpus_bleu(counts: np.ndarray) -> float:
    """BLEU from summed `bleu_counts`."""
    values = counts.tolist()
    return BLEU.compute_bleu(values[:4], values[4:8], values[8], values[9], smooth_method="exp").score


def rouge_scores(texts: Sequence[str], references: References, name: str) -> np.ndarray:
    """[rows] F-measures, with Porter stemming, each against the row's best reference."""
    scores = (
        rouge_score(text, list(own), accumulate="best", use_stemmer=True, rouge_keys=name)[f"{name}_fmeasure"]
        for text, own in zip(texts, references, strict=True)
    )
    return 100 * np.array([float(score) for score in scores])
