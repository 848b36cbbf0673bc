"""Rows as token ids that fit the model."""

import gc
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pathmlm.data.cache.round_trip import Loss, RoundTrips
from pathmlm.data.cache.store import Example, Store
from pathmlm.data.schema.prompts import Prompt, prompt_for
from pathmlm.data.schema.rows import Row, by_record, without_empty
from pathmlm.errors import InputError, RowCount
from pathmlm.files import writing
from pathmlm.model.packed.batch import Ids
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched, mapped_ahead
from pathmlm.text.layout import Layout

ROWS_AT_ONCE = 1024


class Encoded(NamedTuple):
    row: Row
    prompt: Prompt
    source: Ids
    source_loss: Loss | None
    targets: list[Ids]
    target_losses: list[Loss | None]


class LongPrompts:
    """The parts of conversations that are to be shortened, by their tokens. On disk, as there may be millions."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.execute("CREATE TEMPORARY TABLE IF NOT EXISTS prompts (key INTEGER PRIMARY KEY, prompt BLOB)")

    def add(self, source: Ids, prompt: Prompt) -> None:
        self.connection.execute("REPLACE INTO prompts VALUES (?, ?)", (seed_at(source), pickle.dumps(prompt)))

    def get(self, source: Ids) -> Prompt | None:
        found = self.connection.execute("SELECT prompt FROM prompts WHERE key = ?", [seed_at(source)]).fetchone()
        return pickle.loads(found[0]) if found else None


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
        prompts = LongPrompts(store.connection)
        empty, long, longest, filled, has_turns = RowCount(), RowCount(), 0, self.max_length, False
        sources, targets = RoundTrips(self.layout, "source"), RoundTrips(self.layout, "target")
        lengths: Counter[int] = Counter()
        chunks = batched(by_record(without_empty(rows, empty)), ROWS_AT_ONCE)
        for number, record in chain.from_iterable(mapped_ahead(partial(self._encode, sources, targets), chunks)):
            sources.see(number, [one.source_loss for one in record])
            targets.see(number, [loss for one in record for loss in one.target_losses])
            if self.pack and record[0].row.source is None:
                for one in record:
                    filled = self._pack(store, one, filled)
                continue
            sizes = [len(one.source) + max(map(len, one.targets)) for one in record]
            long.see(number, max(sizes) > self.max_length)
            longest = max(longest, *sizes)
            for (row, prompt, source, _, encoded, _), size in zip(record, sizes, strict=True):
                if size > self.max_length and prompt.text != prompt.newest:
                    prompts.add(source, prompt)
                    has_turns = True
                for target, text in zip(encoded, row.targets, strict=True):
                    lengths[len(target)] += 1
                    store.add(
                        Example(source, target), prompt.text, row.references or [text], flagged=size > self.max_length
                    )
        notes = [f"{name}: leaving out empty texts in {empty}."] if empty else []
        if long:
            found = f"{name}: {long} are over {self.max_length} tokens; the longest has {longest}."
            if not self.truncate:
                raise InputError(f"{found} Set --data.truncate true to cut them.")
            notes.append(f"{found} {'Dropping their oldest turns first' if has_turns else 'Cutting their ends'}.")
            room = quantile(lengths, 0.99)
            store.change_flagged(lambda example: self._cut(example, room, prompts.get(example.source)))
        return [*notes, *targets.notes(name), *sources.notes(name)]

    def _encode(
        self, sources: RoundTrips, targets: RoundTrips, records: Sequence[tuple[int | str, list[Row]]]
    ) -> list[tuple[int | str, list[Encoded]]]:
        """Each record's number and rows. The tokenizer works on all cores."""
        chunk = [row for _, record in records for row in record]
        prompts = [Prompt("") if row.source is None else prompt_for(self.layout, row.asked) for row in chunk]
        asked, written = [prompt.text for prompt in prompts], [target for row in chunk for target in row.targets]
        source_ids, target_ids = self.layout.sources(asked), self.layout.targets(written)
        own = zip(prompts, source_ids, sources.lost(asked, source_ids), strict=True)
        tokens, losses = iter(target_ids), iter(targets.lost(written, target_ids))

        def encoded(row: Row) -> Encoded:
            count = len(row.targets)
            return Encoded(row, *next(own), list(islice(tokens, count)), list(islice(losses, count)))

        return [(number, list(map(encoded, record))) for number, record in records]

    def _pack(self, store: Store, text: Encoded, filled: int) -> int:
        """`filled` is the number of tokens in the store's last item. Returns the new number."""
        for piece in batched(text.targets[0], self.max_length - len(text.source)):
            filled += (size := len(text.source) + len(piece))
            store.add(Example(text.source, piece), joins=filled <= self.max_length)
            filled = filled if filled <= self.max_length else size
        return filled

    def _cut(self, example: Example, room: int, prompt: Prompt | None) -> Example:
        """The source gives way first, down to half the length. A cut target has no closing token: it goes on.

        Sources leave the same `room` for any usual target, as in decoding. Else their length would tell the target's.
        """
        limit = max(self.max_length - max(room, len(example.target)), self.max_length // 2)
        source = prompt.tokens(self.layout, limit) if prompt else self.layout.shorten(example.source, limit, "start")
        return Example(source, example.target[: self.max_length - len(source)])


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
