"""Counting the rows that a tokenizer cannot hold: those whose tokens read back as another text."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from pathmlm.data.cache.store import Example
from pathmlm.data.schema.roles import Row
from pathmlm.errors import RowCount
from pathmlm.text.codec import TokenCodec
from pathmlm.text.layout import Layout

HOLDS_ANY_TEXT = "FacebookAI/roberta-base"
CAUSAL_AND_HOLDS_ANY = "openai-community/gpt2"
"""Its tokens are made of bytes, and it normalises nothing."""
SHOWN = 30
"""Characters on either side of the first difference."""


class RoundTrips:
    """Checks the sources, or the targets, of a data set."""

    def __init__(self, layout: Layout, part: str) -> None:
        self.layout, self.part, self.changed, self.example = layout, part, RowCount(), ""

    def check(self, rows: Sequence[Row], texts: Sequence[str], examples: Sequence[Example]) -> None:
        """Count the rows with a text that its example's `target` does not hold."""
        tokens = [example.target for example in examples]
        if self.layout.copies and self.part == "target":  # spans write what these tokens would, and are slower to read
            tokens = TokenCodec(self.layout).encode(texts, [example.source for example in examples])
        sure = self.layout.plainly_holds(texts, tokens)
        for number, group in groupby(zip(rows, sure, texts, examples, strict=True), lambda one: one[0].number):
            lost = [(text, example) for _, holds, text, example in group if not (holds or self._holds(text, example))]
            self.changed.see(number, bool(lost))
            if lost and not self.example:
                self.example = f"In row {number}, {self._difference(*lost[0])}."

    def notes(self, name: str) -> Iterator[str]:
        if not self.changed:
            return
        verb = "read" if self.part == "source" else "write"
        advice = f"{CAUSAL_AND_HOLDS_ANY if self.layout.attention == 'causal' else HOLDS_ANY_TEXT} can hold any text."
        if self.layout.version == 1:
            advice = f"This model keeps the tokens of an earlier pathmlm. A new run from {advice}"
        yield (
            f"{name}: the tokenizer cannot hold the {self.part} in {self.changed}, so the model will not {verb} it as "
            f"it is written. {self.example} {advice}"
        )

    def _holds(self, text: str, example: Example) -> bool:
        if self.part == "source":
            return self.layout.text_after((), example.target).strip() == text.strip()
        return self.layout.codec.decode(example.target, example.source) == text

    def _difference(self, text: str, example: Example) -> str:
        source, ids = example
        if self.layout.tokenizer.unk_token_id in ids:  # shown, where decoding would leave it out
            back = self.layout.detokenize(ids[len(self.layout.source_start) * (self.part == "source") : -1]).strip()
        else:
            back = self.layout.source_text(ids) if self.part == "source" else self.layout.codec.decode(ids, source)
        first = next((at for at, (ours, its) in enumerate(zip_longest(text, back)) if ours != its), 0)
        start, stop = max(0, first - SHOWN), first + SHOWN
        shown = ("..." * (start > 0) + one[start:stop] + "..." * (len(one) > stop) for one in (text, back))
        return " becomes ".join(map(repr, shown))
