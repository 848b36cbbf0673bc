"""Rows as token ids that fit the model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathmlm.data.rows import Row, without_empty
from pathmlm.data.store import Example, Store
from pathmlm.errors import InputError, RowCount
from pathmlm.model.layout import Layout
from pathmlm.sequences import batched

ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Tokenizing:
    """How rows become examples."""

    layout: Layout
    max_length: int
    truncate: bool
    pack: bool
    """Split plain texts that are too long into pieces, and pack pieces into items of up to `max_length` tokens."""

    def store(self, rows: Iterable[Row], name: str, path: Path | None = None) -> Store:
        """One example per target. What was left out or cut is told in the store's `notes`."""
        store, empty, long, longest, filled = Store.create(path), RowCount(), RowCount(), 0, self.max_length
        lengths: Counter[int] = Counter()
        for row, examples in self._encoded(without_empty(rows, empty)):
            if self.pack and row.source is None:
                source, target = examples[0]
                for piece in batched(target, self.max_length - len(source)):
                    filled += (size := len(source) + len(piece))
                    store.add(Example(source, piece), joins=filled <= self.max_length)
                    filled = filled if filled <= self.max_length else size
                continue
            length = max(len(source) + len(target) for source, target in examples)
            long.see(row.number, length > self.max_length)
            longest = max(longest, length)
            for example, text in zip(examples, row.targets, strict=True):
                lengths[len(example.target)] += 1
                store.add(example, text, flagged=length > self.max_length)
        notes = [f"{name}: leaving out empty texts in {empty}."] if empty else []
        if long:
            found = f"{name}: {long} are over {self.max_length} tokens; the longest has {longest}."
            if not self.truncate:
                raise InputError(f"{found} Set --data.truncate true to cut them.")
            notes.append(f"{found} Cutting their ends.")
            room = quantile(lengths, 0.99)
            store.change_flagged(lambda example: self._cut(example, room))
        store.facts |= {"notes": notes, "source": list(store.lengths("source").items())}
        store.facts["target"] = list(store.lengths("target").items())
        return store

    def _encoded(self, rows: Iterable[Row]) -> Iterator[tuple[Row, list[Example]]]:
        for chunk in batched(rows, ROWS_AT_ONCE):
            sources = self.layout.sources([row.source or "" for row in chunk])
            targets = iter(self.layout.targets([target for row in chunk for target in row.targets]))
            for row, source in zip(chunk, sources, strict=True):
                yield row, [Example(source, next(targets)) for _ in row.targets]

    def _cut(self, example: Example, room: int) -> Example:
        """The source gives way first, down to half the length. A cut target has no closing token: it goes on.

        Sources leave the same `room` for any usual target, as in decoding. Else their length would tell the target's.
        """
        source_length = max(self.max_length - max(room, len(example.target)), self.max_length // 2)
        source = self.layout.shorten(example.source, source_length, keep="start")
        return Example(source, example.target[: self.max_length - len(source)])


def quantile(counts: dict[int, int], share: float) -> int:
    """The length at this share of the sorted examples, given how many there are of each length."""
    below = int(share * sum(counts.values()))
    for length in sorted(counts):
        if (below := below - counts[length]) < 0:
            break
    return length
