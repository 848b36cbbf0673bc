"""From a step's examples to one rank's micro-batches: masked, packed and ready for the device.

Every rank masks the whole optimiser step, and keeps its share. So each knows the step's loss denominators with no
communication, and a step holds the same examples and masks on any number of devices. All this runs in data workers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.sampling.sampler import Position, Step
from pathmlm.data.sampling.shuffling import by_length, equal_parts
from pathmlm.model.packed.batch import Ids, PackedBatch
from pathmlm.model.packed.packing import Sources, lengths_of, pad
from pathmlm.model.runtime.transfer import from_arrays, map_tensors, to_device
from pathmlm.randomness import rng_at, seed_at
from pathmlm.sequences import batched
from pathmlm.text.layout import Layout


class Masked(NamedTuple):
    """A corrupted target."""

    inputs: list[int]
    chosen: list[bool]
    """The positions that the loss is taken on; never none."""
    prefix: "Masked | None" = None
    """Where the text was split: the part before this one, which joins the source."""


Masking = Callable[[Ids, Layout, np.random.Generator], Masked]


class MaskedExample(NamedTuple):
    """An example as one epoch masks it."""

    example: Example
    masked: Masked
    place: int
    """Its place in the optimiser step."""
    seed: int
    """For any further random choice about it."""
    references: Sequence[str] = ()


@dataclass(frozen=True)
class Totals:
    """Counts over a whole optimiser step, or the whole validation set."""

    examples: int
    masked: int
    target_tokens: int
    tokens: int

    @classmethod
    def of(cls, rows: Sequence[MaskedExample]) -> Self:
        masked = sum(sum(part.chosen) for row in rows for part in (row.masked, row.masked.prefix) if part)
        target_tokens = sum(len(row.example.target) for row in rows)
        return cls(len(rows), masked, target_tokens, target_tokens + sum(len(row.example.source) for row in rows))


class Tensors(NamedTuple):
    inputs: PackedBatch
    """It reads the masked positions. Where the sources have masks too, their columns stand before the targets'."""
    gold: Tensor
    """The true tokens, in the same columns."""
    lengths: Tensor  # [targets]
    owners: Tensor
    """[targets]: the row of each one's source."""
    sources: PackedBatch | None
    """For the length head under full attention, where the sources in `inputs` can see how long the target is."""
    source_tokens: Tensor
    """[targets, source width], padded with −1."""


class Part(NamedTuple):
    """The examples of one micro-batch."""

    rows: Sequence[MaskedExample]
    totals: Totals
    counts: bool = True
    """False for a filler that only keeps the ranks in step."""


@dataclass
class MicroBatch:
    """What one pass trains on."""

    tensors: tuple[object, ...]
    """`Tensors`, unless the stage packs its own."""
    totals: Totals
    counts: bool
    source_columns: int = 0
    """How many of the columns of `gold` are the sources'."""
    after: tuple[Position, ...] = ()
    """Where each stream goes on after this step."""
    waited: float = 0.0
    """The seconds that training waited for it."""

    def to(self, device: torch.device, **_: object) -> Self:
        """Lightning calls this."""
        return replace(self, tensors=to_device(self.tensors, device))

    def pin_memory(self) -> Self:
        """The DataLoader calls this, in a thread of its own."""
        return replace(self, tensors=map_tensors(Tensor.pin_memory, self.tensors))

    def __getstate__(self) -> dict[str, object]:
        """A worker sends arrays. Each tensor would hold a file open, and a step can have thousands."""
        return vars(self) | {"tensors": map_tensors(Tensor.numpy, self.tensors)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, tensors=from_arrays(state["tensors"]))


@dataclass(frozen=True)
class Collator:
    layout: Layout
    masking: Masking
    seed: int
    micro_size: int
    rank: int = 0
    ranks: int = 1

    def __call__(self, step: Step) -> list[MicroBatch]:
        rows = _sorted(self.mask(step))
        if len(rows) == len(step.items):
            groups = [list(group) for group in batched(rows, self.micro_size)]
        else:  # packed text
            sizes = [len(row.example.source) + len(row.example.target) for row in rows]
            groups = [rows[part] for part in equal_parts(sizes, len(step.items) // self.micro_size)]
        totals, own = Totals.of(rows), groups[self.rank :: self.ranks]
        return [replace(self.training_batch(Part(group, totals)), after=step.after) for group in own]

    def mask(self, step: Step) -> list[MaskedExample]:
        rows: list[MaskedExample] = []
        for examples, address, references in step.items:
            for piece, example in enumerate(examples):
                row = self._masked(example, len(rows), self.seed, *address, *([piece] if piece else []))
                rows.append(row._replace(references=references))
        return rows

    def validation_parts(self, store: Store) -> list[Part]:
        """The same masks in every run, and as many parts for every rank."""
        rows = self.validation_rows(store)
        totals = Totals.of(rows)
        parts = [Part(group, totals) for group in batched(_sorted(rows), self.micro_size)]
        # Shuffled, so that trainer.limit_val_batches does not pick the shortest rows.
        parts = [parts[i] for i in rng_at("validation").permutation(len(parts))]
        parts += [Part(rows[:1], totals, counts=False)] * (-len(parts) % self.ranks)
        return parts[self.rank :: self.ranks]

    def validation_rows(self, store: Store) -> list[MaskedExample]:
        return [self._masked(example, i, "validation", i) for i, example in enumerate(store.examples())]

    def training_batch(self, part: Part) -> MicroBatch:
        """A stage may add to it."""
        return self.micro_batch(part)

    def micro_batch(self, part: Part) -> MicroBatch:
        source_ids, targets = zip(*(row.example for row in part.rows), strict=True)
        masked, prefix = [row.masked for row in part.rows], self.layout.attention == "prefix"
        gold, chosen, lengths = pad(targets), pad([row.chosen for row in masked], bool), lengths_of(targets)
        if prefixes := [row.prefix for row in masked if row.prefix]:
            sources, owners = Sources([row.inputs for row in prefixes], prefix), np.arange(len(prefixes))
        else:
            sources, owners = Sources.distinct(source_ids, prefix)
        inputs = sources.pack(owners, lengths, gold.shape[1])
        inputs = inputs.with_targets(torch.from_numpy(pad([row.inputs for row in masked])))
        if columns := sources.ids.shape[1] * bool(prefixes):
            gold = np.hstack([pad(source_ids), gold])
            chosen = np.hstack([pad([row.chosen for row in prefixes], bool), chosen])
            inputs = inputs._replace(places=torch.hstack([inputs.groups[0].queries.places[:, :columns], inputs.places]))
        inputs = inputs.reading(torch.from_numpy(chosen), int(chosen.sum()))
        alone = sources.pack_alone() if self.layout.kind == "pair" and not prefix else None
        own, source_tokens = map(torch.from_numpy, (owners, sources.padded(owners)))
        tensors = Tensors(inputs, torch.from_numpy(gold), torch.from_numpy(lengths), own, alone, source_tokens)
        return MicroBatch(tensors, part.totals, part.counts, columns)

    def _masked(self, example: Example, place: int, *address: int | str) -> MaskedExample:
        masked = self.masking(example.target, self.layout, rng_at("mask", *address))
        if prefix := masked.prefix:
            (opening, text), split = example, len(prefix.inputs)
            example = Example(opening + text[:split], text[split:])
            masked = masked._replace(prefix=Masked([*opening, *prefix.inputs], [False] * len(opening) + prefix.chosen))
        return MaskedExample(example, masked, place, seed_at("draw", *address))


def _sorted(rows: list[MaskedExample]) -> list[MaskedExample]:
    return [rows[i] for i in by_length([row.example for row in rows])]
