"""How close one text is to several others, from 0 to 1: rewards for paths, and the measure of consensus."""

from collections.abc import Callable, Sequence

from sacrebleu.metrics import BLEU, CHRF

Similarity = Callable[[str, Sequence[str]], float]

_BLEU, _CHRF = BLEU(lowercase=True, effective_order=True), CHRF()


def bleu(text: str, references: Sequence[str]) -> float:
    """Lower-cased, smoothed sentence BLEU."""
    return _BLEU.sentence_score(text, references).score / 100


def chrf(text: str, references: Sequence[str]) -> float:
    return _CHRF.sentence_score(text, references).score / 100
