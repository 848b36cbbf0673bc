"""A text in which a user has written mask tokens: as a target to decode, and with the decoded tokens put in."""

import re
from collections.abc import Sequence
from itertools import groupby

from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids


class MaskedText:
    """Each mask stands for one slot. The user's own characters never pass through the tokenizer on their way back."""

    def __init__(self, layout: Layout, text: str, source: Ids = ()) -> None:
        self.layout, self.source, self.parts = layout, source, text.split(layout.tokenizer.mask_token)
        first, *between, last = self.parts
        if layout.kind == "pair":
            first = " " + (first if layout.exact else first.lstrip())
        # A mask takes the one space before it, since a word's token holds its own.
        target = list(layout.codec.fragment(first.removesuffix(" "), source, first=True))
        self.positions: list[int] = []
        """Where the masks are in `target`."""
        for part in (*(part.removesuffix(" ") for part in between), last):
            self.positions.append(len(target))
            target += [layout.mask_id, *layout.codec.fragment(part, source)]
        self.target: Ids = (*target, layout.sep_id)

    def filled(self, tokens: Sequence[int]) -> str:
        """The text, with the tokens that a decoded `target` has in place of the masks."""
        text = self.parts[0]
        for first, last in self._runs():
            start, stop = self.positions[first], self.positions[last] + 1
            new = self.layout.codec.added(tokens[:start], tokens[start:stop], self.source)
            text += new if text[-1:].strip() else new.removeprefix(" ")
            text += self.parts[last + 1]
        return text

    def _runs(self) -> list[tuple[int, int]]:
        """The first and last of each run of masks that at most a space separates.

        A run is decoded as one, since a word or even a character may take several tokens.
        """
        masks, runs = range(len(self.positions)), [0]
        for part in self.parts[1:-1]:
            runs.append(runs[-1] + (part not in ("", " ")))
        return [(run[0], run[-1]) for run in (list(group) for _, group in groupby(masks, runs.__getitem__))]


def gap_lengths(text: str, mask: str) -> list[range]:
    """For each `<mask>{1,5}` or `<mask>{3}` in a text, the numbers of tokens that it may stand for."""
    bounds = ((least or 1, most or 0) if comma else (least, least) for least, comma, most in _gap(mask).findall(text))
    return [range(int(least), int(most) + 1) for least, most in bounds]


def with_gaps_of(text: str, mask: str, lengths: Sequence[int]) -> str:
    """With so many masks in place of each gap."""
    remaining = iter(lengths)
    return _gap(mask).sub(lambda _: mask * next(remaining), text)


def _gap(mask: str) -> re.Pattern[str]:
    return re.compile(re.escape(mask) + r"\{ *(?=[\d,])(\d{0,99}) *(,?) *(\d{0,99}) *\}")
