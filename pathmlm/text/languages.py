"""What metrics must know about a text's language: where its words end, and whether English rules suit it."""

import unicodedata
from collections.abc import Iterable

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}]\p{{M}}*")
"""One character of a script that puts no spaces between words."""
WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
SENTENCE_END = regex.compile(
    r"\n|(?<=\p{Sentence_Terminal}[\"'\p{Pf}\p{Pe}]?)(?<!\b(?:\p{L}|Mrs?|Ms|Dr|Prof|St|vs|al)\.) +"
    r"|(?<=[\u3002\uff01\uff1f])"
)
NOT_LATIN = regex.compile(r"[^\P{L}\p{Latin}]")
ENGLISH = frozenset(("the", "of", "and", "is", "was", "are", "to", "with", "at", "by", "for", "from", "it", "that"))
NAMES_PER_ENGLISH_WORD = 4
"""German, whose nouns are capitalised and whose `was` looks English, has many more."""


def spaced(text: str) -> str:
    """With spaces around each character of a script that has none, such as Chinese or Thai."""
    return UNSPACED.sub(r" \g<0> ", text)


def words(text: str) -> list[str]:
    """In lower case and without punctuation, in any script. A text with no letter or digit gives its symbols."""
    text = spaced(unicodedata.normalize("NFC", text).lower())
    return WORD.findall(text) or list("".join(text.split()))


def sentences(text: str) -> list[str]:
    """Split at newlines and after final punctuation, but not after an initial or a title such as `Mr.`."""
    return SENTENCE_END.split(text)


def unspaced_share(texts: Iterable[str]) -> float:
    """The share of the words that are characters of a script without spaces."""
    text = " ".join(texts)
    return len(UNSPACED.findall(text)) / len(words(text)) if UNSPACED.search(text) and text.strip() else 0.0


def is_mostly_latin(texts: Iterable[str]) -> bool:
    found = words(" ".join(texts))
    return 2 * sum(bool(NOT_LATIN.search(word)) for word in found) < len(found)


def suits_english_rules(texts: Iterable[str]) -> bool:
    """Whether the letters a to z spell them. A foreign name in English text does not count against that."""
    found = [word for text in texts for word in WORD.findall(spaced(text))]
    foreign = [word for word in found if not word.isascii()]
    names = sum(word[0].isupper() for word in foreign)
    english = sum(word.lower() in ENGLISH for word in found)
    return len(foreign) - names <= english and names <= NAMES_PER_ENGLISH_WORD * english
