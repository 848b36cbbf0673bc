"""A source's tokens grouped into words, between which a copied span may begin and end."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex

from pathmlm.text.languages import UNSPACED_SCRIPTS
from pathmlm.text.tokenizer import Ids, TextTokenizer

UNKNOWN = "\ufffd"
"""What a token reads as that is unknown, or only a part of a character."""
LETTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}{UNKNOWN}]--[{UNSPACED_SCRIPTS}]]")
"""A character that forms one word with another such beside it."""
OPENING = regex.compile(rf"\s*[\p{{L}}\p{{N}}\p{{Sc}}{UNKNOWN}]")
SENTENCE_END = regex.compile(r"""(?:\w{4}|\p{Lu}{2}|[)\]"”%])[.?!]["”)]?(?=\s)|[。\uff01\uff1f]""")
"""A full stop after a short word is taken for an abbreviation's, as in "St. Louis"."""
MARK = regex.compile(r"\p{M}")


class Word(NamedTuple):
    """A word, a punctuation mark, or a token of a script without spaces."""

    first: int
    last: int
    """Its first and last token's positions in the source."""
    text: str
    """With the space before it. It is empty for a special token."""
    begins_sentence: bool = False

    @property
    def may_open(self) -> bool:
        return bool(OPENING.match(self.text))

    @property
    def may_close(self) -> bool:
        return bool(self.text.strip())


@lru_cache(2**14)
def is_boundary(before: str, after: str) -> bool:
    """Whether a word ends between these two characters, either of which may be empty."""
    return not (MARK.match(after) or (LETTER.match(before) and LETTER.match(after)))


def words_of(tokenizer: TextTokenizer, source: Ids) -> list[Word]:
    """All of a source's tokens, word by word."""
    words: list[Word] = []
    special, unknown, first = set(tokenizer.special_ids), tokenizer.tokenizer.unk_token_id, 0
    for last, (token, text) in enumerate(zip(source, tokenizer.pieces(source), strict=True)):
        if token in special:
            text = (" " * text.startswith(" ") + UNKNOWN) * (token == unknown != tokenizer.sep_id)
        elif UNKNOWN in text:  # byte-level tokens may split a character
            text = tokenizer.text_after((), source[first : last + 1])
            if text.endswith(UNKNOWN) and last - first < 8 and not special.intersection(source[last + 1 : last + 2]):
                continue
        if words and not is_boundary(words[-1].text[-1:], text[:1]):
            words[-1] = Word(words[-1].first, last, words[-1].text + text)
        else:
            words.append(Word(first, last, text))
        first = last + 1
    ends = {found.end() for found in SENTENCE_END.finditer("".join(word.text for word in words))}
    starts = accumulate((len(word.text) for word in words), initial=0)
    return [Word(*word[:3], True) if start in ends else word for word, start in zip(words, starts, strict=False)]
