"""Targets whose slots hold a token or a whole span of the source (after Panthaplackel et al. 2021, "Copy that!").

The number of a span's slot and the rule for the space before it are part of the model folder's format.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import regex
from more_itertools import split_when

from pathmlm.text.codec import TokenCodec
from pathmlm.text.languages import UNSPACED
from pathmlm.text.tokenizer import Ids, TextTokenizer
from pathmlm.text.wordpiece import usually_spaced
from pathmlm.text.words import LETTER, Word, is_boundary, words_of

FIRST_SPAN, POSITIONS = 2**30, 2**15
"""The span from token i to token j of the source is the slot FIRST_SPAN + i × POSITIONS + j."""
OPENS, CLOSES, BARRED, FIRST_ONLY = 1, 2, 4, 8
"""A source token's flags: a span may begin with it; may end with it; must not hold it; may hold it only first."""
FIRST_WORD = regex.compile(rf"(?V1){LETTER.pattern}+|\S")
MOST_MENTIONS = 64
"""How many places of a word are tried, which bounds the time for a source that repeats itself."""
SHOWN_TOKENS = 4


class SourceWords(NamedTuple):
    words: list[Word]
    starts: dict[str, list[int]]
    """The words at which a span may begin, by their text."""


class SpanCodec(TokenCodec):
    """From the left, the longest span that the text goes on with is one slot. What lies between spans is tokens.

    A span stays within a sentence. Otherwise the likeliest start and the likeliest end often enclose a whole passage.
    """

    def __init__(self, tokenizer: TextTokenizer) -> None:
        super().__init__(tokenizer)
        self._read = lru_cache(256)(self._source_words)
        self._word = tokenizer.encode([" a"])[0]
        """Tokens after a span are spaced as they are after a word."""
        # What stands between spans, such as " is a", recurs in many targets.
        self._tokens_between = lru_cache(2**14)(partial(TokenCodec.fragment, self, source=()))
        self._text_between = lru_cache(2**14)(partial(tokenizer.text_after, self._word))

    def __reduce__(self) -> tuple[type, tuple[TextTokenizer]]:
        return type(self), (replace(self.tokenizer),)  # without the caches

    def encode(self, texts: Sequence[str], sources: Sequence[Ids]) -> list[Ids]:
        targets = []
        for tokens, source in zip(super().encode(texts, sources), sources, strict=True):
            text = super().decode(tokens, source)  # as the tokenizer holds it, and the source
            slots = (*self._segment(text, source, first=True), tokens[-1])
            is_exact = self.tokenizer.tokenizer.unk_token_id not in tokens and self.decode(slots, source) == text
            targets.append(slots if is_exact else tokens)
        return targets

    def decode(self, slots: Sequence[int], source: Ids) -> str:
        return "".join(self._parts(slots, partial(self._span_text, source)))

    def verbatim(self, slots: Sequence[int], source: Ids, written: str) -> str:
        if not written or self._span_text(source, 0, len(source) - 1) == written.strip():
            return self.decode(slots, source)
        offsets = self.tokenizer.offsets(written, source)

        def characters(first: int, last: int) -> str:
            start, end = offsets[first], offsets[last]
            return written[start[0] : end[1]].strip() if start and end else self._span_text(source, first, last)

        return "".join(self._parts(slots, characters))

    def pieces(self, slots: Sequence[int], source: Ids) -> tuple[str, ...]:
        pieces: list[str] = []
        for copied, run in _runs(slots):
            if copied:
                text = self._span_text(source, *ends_of(run[0]))
                pieces.append(" " * _is_spaced("".join(pieces[-2:]), text) + text)
            else:
                pieces += self.tokenizer.pieces([*self._word, *run])[len(self._word) :]
        return tuple(pieces)

    def origins(self, slots: Sequence[int], source: Ids) -> tuple[str, ...]:
        def origin(first: int, last: int) -> str:
            parts = (max(0, first - SHOWN_TOKENS), first - 1), (first, last), (last + 1, last + SHOWN_TOKENS)
            return "…{} ⟦{}⟧ {}…".format(*(self._span_text(source, *part) for part in parts))

        return tuple(origin(*ends_of(slot)) if slot >= FIRST_SPAN else "" for slot in slots)

    def fragment(self, text: str, source: Ids, first: bool = False) -> Ids:
        tokens = super().fragment(text, source, first)
        slots = self._segment(text.removeprefix(" ") if first else text, source, first)
        return slots if max(slots, default=0) >= FIRST_SPAN else tokens

    def added(self, before: Sequence[int], slots: Sequence[int], source: Ids) -> str:
        return self.decode([*before, *slots], source)[len(self.decode(before, source)) :]

    def moved(self, slots: Ids, source: Ids, shortened: Ids) -> Ids:
        return slots if source == shortened else self.encode([self.decode(slots, source)], [shortened])[0]

    def flags(self, source: Ids, barred: regex.Pattern | None = None) -> np.ndarray:
        """Each token's flags. No span holds a special token, or a word that `barred` finds."""
        words, flags = self._read(source).words, np.zeros(len(source), np.uint8)
        for word in words:
            flags[word.first] |= OPENS * word.may_open + BARRED * (not word.text) + FIRST_ONLY * word.begins_sentence
            flags[word.last] |= CLOSES * word.may_close
        if barred:
            ends = np.cumsum([len(word.text) for word in words])
            for found in barred.finditer("".join(word.text for word in words)):
                flags[words[np.searchsorted(ends, found.start(), "right")].first] |= BARRED
        return flags

    def _segment(self, text: str, source: Ids, first: bool) -> Ids:
        """The slots of a target's `first` part, or of one that follows a word."""
        slots: list[int] = []
        done = 0

        def add_tokens(stop: int) -> None:
            if stop > done:
                is_start = first and not slots
                lead = " " * (is_start and not self.tokenizer.chat_template)
                slots.extend(self._tokens_between(lead + text[done:stop], first=is_start))

        for found in FIRST_WORD.finditer(text):
            start = found.start()
            if start < done or not (span := self._longest_span(text, start, found[0], source)):
                continue
            before = ("" if first else "a") + text[max(0, start - 3) : start]
            takes_space = start > done and before.endswith(" ") and _is_spaced(before[:-1], found[0])
            if takes_space or not _is_spaced(before, found[0]):
                add_tokens(start - takes_space)
                slots.append(span[0])
                done = span[1]
        add_tokens(len(text))
        return tuple(slots)

    def _longest_span(self, text: str, start: int, first_word: str, source: Ids) -> tuple[int, int] | None:
        """The slot of the first of the longest spans that the text has at `start`, and where in the text it ends."""
        (words, starts), best = self._read(source), None
        for first in starts.get(first_word, [])[:MOST_MENTIONS]:
            end = start
            for at in range(first, len(words)):
                word = words[at].text.lstrip() if at == first else words[at].text
                if not word or not text.startswith(word, end) or (at > first and words[at].begins_sentence):
                    break
                end += len(word)
                closes = words[at].may_close and not word[-1].isspace() and is_boundary(word[-1], text[end : end + 1])
                if closes and (not best or end > best[1]):
                    best = FIRST_SPAN + words[first].first * POSITIONS + words[at].last, end
        return best

    def _parts(self, slots: Sequence[int], span_text: Callable[[int, int], str]) -> Iterator[str]:
        """The text of each span, and of each run of tokens."""
        before = ""
        for copied, run in _runs(slots):
            if copied:
                text = span_text(*ends_of(run[0]))
                text = " " * _is_spaced(before, text) + text
            else:
                text = self._text_between(tuple(run)) if before else TokenCodec.decode(self, run, ())
            before = (before + text)[-2:]
            yield text

    def _span_text(self, source: Ids, first: int, last: int) -> str:
        return self.tokenizer.text_after(source[max(0, first - 8) : first], source[first : last + 1]).strip()

    def _source_words(self, source: Ids) -> SourceWords:
        found = SourceWords(words_of(self.tokenizer, source[:POSITIONS]), {})
        for index, word in enumerate(found.words):
            if word.may_open and (first_word := FIRST_WORD.search(word.text)):
                found.starts.setdefault(first_word[0], []).append(index)
        return found


def ends_of(slot: int) -> tuple[int, int]:
    """The positions of a span's first and last token."""
    return divmod(slot - FIRST_SPAN, POSITIONS)


def _runs(slots: Sequence[int]) -> Iterator[tuple[bool, list[int]]]:
    """Each span alone, and the tokens between spans together."""
    runs = split_when(slots, lambda left, right: max(left, right) >= FIRST_SPAN)
    return ((run[0] >= FIRST_SPAN, run) for run in runs)


@lru_cache(2**14)
def _is_spaced(before: str, span: str) -> bool:
    """Whether a span brings a space, after the text `before` it."""
    is_unspaced = UNSPACED.match(span) or any(found.end() == 2 for found in UNSPACED.finditer(before[-2:].rjust(2)))
    return bool(before and span) and not is_unspaced and usually_spaced(before[-2:], span[0])
