"""How close one text is to several others, from 0 to 1: rewards for paths, and the measure of consensus."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import regex
from sacrebleu.metrics import BLEU, CHRF

from pathmlm.text.languages import UNSPACED, unspaced_share

Similarity = Callable[[str, Sequence[str]], float]

_CHRF = CHRF()
UNSPACED_SHARE = 0.2
"""English that quotes a few Chinese names stays below this."""


def usual_tokenizer(references: Iterable[str]) -> str:
    """The sacreBLEU tokeniser for their language: `zh` for Chinese, `char` for Japanese, Thai and the like, else `13a`.

    Never one that needs another package or a download, so that the choice is the same on every machine.
    """
    text = " ".join(references)
    if unspaced_share([text]) <= UNSPACED_SHARE:
        return "13a"
    return "zh" if len(regex.findall(r"\p{Han}", text)) > 0.9 * len(UNSPACED.findall(text)) else "char"


def bleu(text: str, references: Sequence[str]) -> float:
    """Lower-cased, smoothed sentence BLEU."""
    return _bleu_against(tuple(references)).corpus_score([text], None).score / 100


def chrf(text: str, references: Sequence[str]) -> float:
    return _CHRF.sentence_score(text, references).score / 100


@lru_cache(64)
def _bleu_against(references: Sequence[str]) -> BLEU:
    """It counts the references' n-grams once, for all texts of a beam."""
    listed = [[reference] for reference in references]
    return BLEU(lowercase=True, effective_order=True, tokenize=usual_tokenizer(references), references=listed)
