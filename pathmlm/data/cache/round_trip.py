"""Counting the rows that a tokenizer cannot hold: those whose tokens read back as another text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from pathmlm.errors import RowCount
from pathmlm.model.packed.batch import Ids
from pathmlm.text.layout import Layout

HOLDS_ANY_TEXT = "FacebookAI/roberta-base"
CAUSAL_AND_HOLDS_ANY = "openai-community/gpt2"
"""Its tokens are made of bytes, and it normalises nothing."""
SHOWN = 30
"""Characters on either side of the first difference."""

Loss = tuple[str, Ids]


class RoundTrips:
    """Checks the sources, or the targets, of a data set."""

    def __init__(self, layout: Layout, part: str) -> None:
        self.layout, self.part, self.changed, self.example = layout, part, RowCount(), ""

    def lost(self, texts: Sequence[str], encoded: Sequence[Ids]) -> list[Loss | None]:
        """Each text with its tokens, or None where those hold it."""
        found = zip(texts, encoded, self.layout.plainly_holds(texts, encoded), strict=True)
        return [None if sure or self._holds(text, ids) else (text, ids) for text, ids, sure in found]

    def see(self, number: int | str, losses: Iterable[Loss | None]) -> None:
        """What `lost` gave for one row's texts."""
        first = next(filter(None, losses), None)
        self.changed.see(number, first is not None)
        if first and not self.example:
            self.example = f"In row {number}, {self._difference(*first)}."

    def notes(self, name: str) -> Iterator[str]:
        if not self.changed:
            return
        verb = "read" if self.part == "source" else "write"
        cure = f"{CAUSAL_AND_HOLDS_ANY if self.layout.attention == 'causal' else HOLDS_ANY_TEXT} can hold any text."
        if self.layout.version == 1:
            cure = f"This model keeps the tokens of an earlier pathmlm. A new run from {cure}"
        yield (
            f"{name}: the tokenizer cannot hold the {self.part} in {self.changed}, so the model will not {verb} it as "
            f"it is written. {self.example} {cure}"
        )

    def _holds(self, text: str, ids: Ids) -> bool:
        if self.part == "source":
            return self.layout.text_after((), ids).strip() == text.strip()
        if self.layout.kind == "pair":
            return self.layout.decode(ids) == text
        return self.layout.decode(ids, (self.layout.cls_id,)) == text

    def _difference(self, text: str, ids: Ids) -> str:
        if self.layout.tokenizer.unk_token_id in ids:  # shown, where decoding would leave it out
            back = self.layout.detokenize(ids[len(self.layout.source_start) * (self.part == "source") : -1]).strip()
        else:
            back = self.layout.decode(ids)
        first = next((at for at, (ours, its) in enumerate(zip_longest(text, back)) if ours != its), 0)
        start, stop = max(0, first - SHOWN), first + SHOWN
        shown = ("..." * (start > 0) + one[start:stop] + "..." * (len(one) > stop) for one in (text, back))
        return " becomes ".join(map(repr, shown))
