"""Endless training items, from a store or straight from the files. Both can be entered at any step."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.readers.shards import Record
from pathmlm.data.sampling.mixing import turns
from pathmlm.data.sampling.shuffling import Shuffle
from pathmlm.data.schema.rows import Corpus
from pathmlm.errors import InputError
from pathmlm.randomness import rng_at

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Position:
    """A place in a stream: how its window began, and how many of the window's items are used."""

    epoch: int = 0
    window: int = 0
    shard: int = 0
    within_shard: object = None
    used: int = 0


class Item(NamedTuple):
    """What a batch counts: one example, or several pieces of text that are packed together."""

    examples: list[Example]
    address: tuple[int | str, ...]
    """The seed, the epoch and which item it is. Its masks follow from this."""
    references: Sequence[str] = ()
    """Its source's, if the stage has asked for them."""
    after: tuple[Position, ...] = ()
    """Where each stream goes on."""


def from_store(store: Store, weights: Sequence[float], seed: int, together: int, start: int) -> Iterator[Item]:
    """The items from place `start` on. With several `weights`, each data set has its share, and epochs of its own."""
    orders = [Shuffle(store, together, seed)]
    if len(weights) > 1:
        parts = enumerate(pairwise([0, *store.facts["ends"]]))
        orders = [Shuffle(store, together, seed, part, items=range(*ends)) for part, ends in parts]
    for part, place in turns(weights, start):
        epoch, index = orders[part][place]
        yield Item(store[index], (seed, epoch, index))


def from_streams(
    streams: Sequence["Streaming"], weights: Sequence[float], together: int, start: int, at: Sequence[Position]
) -> Iterator[Item]:
    """The items of streams, which stand `at` these positions, or else at their beginnings."""
    positions = list(at) or [Position()] * len(streams)
    running = [stream.items(together, position) for stream, position in zip(streams, positions, strict=True)]
    for part, _ in turns(weights, start):
        item = next(running[part])
        positions[part] = item.after[0]
        yield item._replace(address=item.address + (part,) * bool(part), after=tuple(positions))


@dataclass
class Streaming:
    """Each epoch reads the shards in a new order, and shuffles `size` records at a time."""

    corpus: Corpus
    how: Tokenizing
    size: int
    seed: int
    with_references: bool = False

    def items(self, together: int, start: Position) -> Iterator[Item]:
        for position, store in self.windows(start):
            order = Shuffle(store, together, self.seed, position.epoch, position.window)
            for used in range(position.used, len(store)):
                index, after = order[used][1], replace(position, used=used + 1)
                examples, address = store[index], (self.seed, position.epoch, position.window, index)
                yield Item(
                    examples, address, store.references(examples[0].source) if self.with_references else (), (after,)
                )

    def windows(self, position: Position, quiet: bool = False) -> Iterator[tuple[Position, Store]]:
        """The windows that hold any example."""
        while True:
            shards = rng_at("shards", self.seed, position.epoch).permutation(len(self.corpus.shards)).tolist()
            records, usable = self._records(shards, position), position.window > 0
            while read := list(islice(records, self.size)):
                store = self.how.store({self.corpus.name: self.corpus.rows(record for _, record in read)}).finish()
                for note in store.facts["notes"] if position.epoch == 0 and not quiet else []:
                    log.warning("%s", note)
                last = read[-1][0]
                following = self.corpus.shards[shards[last]].position() if len(read) == self.size else None
                if len(store):
                    usable = True
                    yield position, store
                position = Position(position.epoch, position.window + 1, last, following)
            if not usable:
                raise InputError(f"{self.corpus.name}: every row has an empty source or target.")
            position = Position(position.epoch + 1)

    def _records(self, shards: list[int], start: Position) -> Iterator[tuple[int, Record]]:
        for turn in range(start.shard, len(shards)):
            within = start.within_shard if turn == start.shard else None
            yield from ((turn, record) for record in self.corpus.shards[shards[turn]].read(self.corpus.names, within))
