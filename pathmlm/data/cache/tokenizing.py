"""Rows as token ids that fit the model."""

import gc
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from more_itertools import batched

from pathmlm.data.cache.round_trip import RoundTrips
from pathmlm.data.cache.store import Example, Store
from pathmlm.data.schema.prompts import Source, prompt_for
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import by_record, without_empty
from pathmlm.errors import InputError, RowCount
from pathmlm.files import writing
from pathmlm.sequences import mapped_ahead
from pathmlm.text.layout import Layout

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Tokenizing:
    """How rows become examples."""

    layout: Layout
    max_length: int
    truncate: bool
    pack: bool
    """Split plain texts that are too long into pieces, and pack pieces into items of up to `max_length` tokens."""

    def store(self, parts: Mapping[str, Iterable[Row]], path: Path | None = None) -> Store:
        """One example per target, from each data set's rows under its name.

        The store's `notes` tell what was left out, cut or changed, and its `ends` where each data set's items end.
        """
        temporary = writing(f"the tokens of {', '.join(parts)} to a temporary file", sqlite3.OperationalError)
        with nullcontext() if path else temporary, _older_objects_frozen():
            store = Store.create(path)
            store.facts = {"notes": [], "ends": []}
            for name, rows in parts.items():
                store.facts["notes"] += self._fill(store, rows, name)
                store.facts["ends"].append(len(store))
            store.facts |= {part: list(store.lengths(part).items()) for part in ("source", "target")}
        return store

    def _fill(self, store: Store, rows: Iterable[Row], name: str) -> list[str]:
        """Add one data set's examples, and return the notes on them."""
        empty, long, longest, filled, has_turns = RowCount(), RowCount(), 0, self.max_length, False
        sources, targets = RoundTrips(self.layout, "source"), RoundTrips(self.layout, "target")
        lengths: Counter[int] = Counter()
        chunks = batched(by_record(without_empty(rows, empty)), ROWS_AT_ONCE)
        encoded = chain.from_iterable(mapped_ahead(partial(self._encode, sources, targets), chunks))
        for number, group in groupby(encoded, lambda found: found[0].number):
            most = 0
            for row, text, example in group:
                if self.pack and row.source is None:
                    filled = self._pack(store, example, filled)
                    continue
                most = max(most, size := len(example.source) + len(example.target))
                has_turns |= size > self.max_length and len(row.conversation) > 1
                lengths[len(example.target)] += 1
                store.add(example, row.asked, row.references or [text], flagged=size > self.max_length)
            long.see(number, most > self.max_length)
            longest = max(longest, most)
        notes = [f"{name}: leaving out empty texts in {empty}."] if empty else []
        if long:
            found = f"{name}: {long} are over {self.max_length} tokens; the longest has {longest}."
            if not self.truncate:
                raise InputError(f"{found} Set --data.truncate true to cut them.")
            notes.append(f"{found} {'Dropping their oldest turns first' if has_turns else 'Cutting their ends'}.")
            store.change_flagged(partial(self._cut, quantile(lengths, 0.99)))
        return [*notes, *targets.notes(name), *sources.notes(name)]

    def _encode(
        self, sources: RoundTrips, targets: RoundTrips, records: Sequence[tuple[int | str, list[Row]]]
    ) -> list[tuple[Row, str, Example]]:
        """Each target with its row and its example. The tokenizer works on all cores."""
        rows = [row for _, record in records for row in record]
        prompts = ["" if row.source is None else prompt_for(self.layout, row.asked).text for row in rows]
        source_ids = self.layout.sources(prompts)
        each = [(row, text, ids) for row, ids in zip(rows, source_ids, strict=True) for text in row.targets]
        own_rows, texts, own_sources = zip(*each, strict=True)
        target_ids = self.layout.codec.encode(texts, own_sources)
        if self.layout.chat_template:  # whose own tokens write no text
            source_ids = self.layout.sources(prompts := [row.source or "" for row in rows])
        sources.check(rows, prompts, [Example(ids, ids) for ids in source_ids])
        targets.check(own_rows, texts, examples := list(map(Example, own_sources, target_ids)))
        return list(zip(own_rows, texts, examples, strict=True))

    def _pack(self, store: Store, text: Example, filled: int) -> int:
        """Add a text's pieces. `filled` is the number of tokens in the store's last item; returns the new number."""
        for piece in batched(text.target, self.max_length - len(text.source)):
            filled += (size := len(text.source) + len(piece))
            store.add(Example(text.source, piece), joins=filled <= self.max_length)
            filled = filled if filled <= self.max_length else size
        return filled

    def _cut(self, room: int, example: Example, asked: Source) -> Example:
        """The source gives way first, down to half the length. A cut target has no closing token: it goes on.

        Sources leave the same `room` for any usual target, as in decoding. Else their length would tell the target's.
        """
        limit = max(self.max_length - max(room, len(example.target)), self.max_length // 2)
        source = (
            prompt_for(self.layout, asked).tokens(self.layout, limit, self.layout.sources) if asked else example.source
        )
        target = self.layout.codec.moved(example.target, example.source, source)
        return Example(source, target[: self.max_length - len(source)])


@contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """Otherwise Python's collector goes over all that torch has imported, again and again."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def quantile(counts: dict[int, int], share: float) -> int:
    """The length at this share of the sorted examples, given how many there are of each length."""
    below = int(share * sum(counts.values()))
    for length in sorted(counts):
        if (below := below - counts[length]) < 0:
            break
    return length
