"""What BLEU hardly sees: a dropped fact, a repeated phrase, and whether a text is exactly right.

Words are compared in lower case and without punctuation, in any script.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

import regex

from pathmlm.text.languages import words

BETWEEN_PHRASES = regex.compile(r"[|;\[\]{}()=\t\n\u3001\u3002\uff0c]|[,.:!?](?:\s|$)")


def is_complete(text: str, references: Sequence[str], source: str) -> bool:
    """Whether the text holds every span of its source that most references copy."""
    own = _joined(words(text))
    return all(span in own for span in _copied_spans(source, tuple(references)))


def repeats(text: str, references: Sequence[str], source: str) -> bool:
    """Whether it has a word twice in a row, or three words more than once, more often than any reference has."""
    found = [(phrase, count) for phrase, count in _phrases(text).items() if count > (len(phrase) == 3)]
    return any(all(count > _phrases(reference)[phrase] for reference in references) for phrase, count in found)


def is_exact(text: str, references: Sequence[str], source: str) -> bool:
    """Whether it is a reference, character for character, but for blank space at its ends."""
    return text.strip() in map(str.strip, references)


FAULT_METRICS: dict[str, Callable[[str, Sequence[str], str], bool]] = {
    "complete": is_complete,
    "repeating": repeats,
    "exact_match": is_exact,
}


@lru_cache(64)
def _copied_spans(source: str, references: Sequence[str]) -> list[str]:
    """From the left of each of the source's phrases, the longest runs of words that most references hold."""
    texts, spans = [_joined(words(reference)) for reference in references], []

    def is_copied(span: Sequence[str]) -> bool:
        return 2 * sum(_joined(span) in text for text in texts) > len(texts)

    for phrase in map(words, BETWEEN_PHRASES.split(source)):
        start = 0
        while start < len(phrase):
            stop = start
            while stop < len(phrase) and is_copied(phrase[start : stop + 1]):
                stop += 1
            if stop > start:
                spans.append(_joined(phrase[start:stop]))
            start = max(stop, start + 1)
    return spans


@lru_cache(256)
def _phrases(text: str) -> Counter[tuple[str, ...]]:
    """Its doubled words, and its three-word phrases."""
    own = words(text)
    doubled = (pair for pair in pairwise(own) if pair[0] == pair[1])
    return Counter([*doubled, *zip(own, own[1:], own[2:], strict=False)])


def _joined(own: Sequence[str]) -> str:
    return f" {' '.join(own)} "
