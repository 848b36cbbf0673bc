"""What BLEU does not see, as metrics for `pathmlm compare --metric`. Both are shares of the texts, in per cent."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import fmean


def complete(texts: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str]) -> float:
    """They hold every name and value of their source that most references write as it stands."""
    return 100 * fmean(map(_is_complete, texts, map(tuple, references), sources))


def repeating(texts: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str]) -> float:
    """They have a word twice in a row, or a phrase of three words more often than once and than any reference."""
    return 100 * fmean(map(_repeats, texts, map(tuple, references)))


@cache
def _is_complete(text: str, references: tuple[str, ...], source: str) -> bool:
    # E2E has `name[The Eagle]`, and WebNLG `subject | predicate | object`.
    values = [value for triple in source.split(" ; ") for value in triple.split(" | ")[::2]]
    values = values if " | " in source else re.findall(r"\[(.*?)\]", source)
    matchable = (value for value in values if fmean(_holds(one, value) for one in references) > 0.5)
    return all(_holds(text, value) for value in matchable)


@cache
def _repeats(text: str, references: tuple[str, ...]) -> bool:
    doubled = _doubled(text).difference(*map(_doubled, references))
    others = list(map(_phrases, references))
    return bool(doubled) or any(n > max(1, *(own[phrase] for own in others)) for phrase, n in _phrases(text).items())


def _holds(text: str, value: str) -> bool:
    return f" {' '.join(_words(value))} " in f" {' '.join(_words(text))} "


def _doubled(text: str) -> set[str]:
    return set(re.findall(r"\b(\w+) \1\b", text.lower()))


def _phrases(text: str) -> Counter[tuple[str, ...]]:
    words = _words(text)
    return Counter(zip(words, words[1:], words[2:], strict=False))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
