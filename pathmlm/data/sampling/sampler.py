"""Endless training items, from a store or straight from the files. Both can be entered at any step."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, pairwise
from typing import NamedTuple

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.readers.shards import Record
from pathmlm.data.sampling.mixing import turns
from pathmlm.data.sampling.shuffling import Shuffle
from pathmlm.data.schema.rows import Corpus
from pathmlm.errors import InputError
from pathmlm.model.packed.batch import Ids
from pathmlm.randomness import rng_at
from pathmlm.sequences import batched

log = logging.getLogger(__name__)

References = Callable[[Ids], list[str]]


@dataclass(frozen=True)
class Position:
    """A place in a stream: how its window began, and how many of the window's items are used."""

    epoch: int = 0
    window: int = 0
    shard: int = 0
    within_shard: object = None
    used: int = 0


class Item(NamedTuple):
    examples: list[Example]
    address: tuple[int, ...]
    """The epoch and which item it is. Its masks follow from this."""
    references: References
    after: tuple[Position, ...] = ()
    """Where each stream goes on."""


class Step(NamedTuple):
    """The items of one optimiser step, as plain data that can be sent to a worker."""

    items: list[tuple[list[Example], tuple[int, ...], Sequence[str]]]
    """Each item's examples, its address, and its source's references if they were asked for."""
    after: tuple[Position, ...]


def steps_of(items: Iterator[Item], size: int, with_references: bool) -> Iterator[Step]:
    for step in batched(items, size):
        references = (item.references(item.examples[0].source) if with_references else () for item in step)
        yield Step(
            [(item.examples, item.address, own) for item, own in zip(step, references, strict=True)], step[-1].after
        )


def from_store(store: Store, references: References, seed: int, together: int, start: int) -> Iterator[Item]:
    order = Shuffle(store, together, seed)
    for place in count(start):
        epoch, index = order[place]
        yield Item(store[index], (epoch, index), references)


def from_parts(store: Store, weights: Sequence[float], seed: int, together: int, start: int) -> Iterator[Item]:
    """Each data set of the store in its share, and through epochs of its own."""
    parts = enumerate(pairwise([0, *store.facts["ends"]]))
    orders = [Shuffle(store, together, seed, part, items=range(*ends)) for part, ends in parts]
    for part, place in turns(weights, start):
        epoch, index = orders[part][place]
        yield Item(store[index], (epoch, index), store.references)


def from_streams(
    streams: Sequence["Streaming"], weights: Sequence[float], together: int, start: int, at: Sequence[Position]
) -> Iterator[Item]:
    """The same for streams, which stand at these positions, or else at their beginnings."""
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

    def items(self, together: int, start: Position) -> Iterator[Item]:
        for position, store in self.windows(start):
            order = Shuffle(store, together, self.seed, position.epoch, position.window)
            for used in range(position.used, len(store)):
                index, after = order[used][1], replace(position, used=used + 1)
                yield Item(store[index], (position.epoch, position.window, index), store.references, (after,))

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
