"""From a step's examples to one rank's micro-batches: masked, packed and ready for the device.

Every rank masks the whole optimiser step, and keeps its share. So each knows the step's loss denominators with no
communication, and a step holds the same examples and masks on any number of devices. All this runs in data workers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from more_itertools import batched
from torch import Tensor

from pathmlm.data.cache.store import Example
from pathmlm.data.sampling.sampler import Item, Position
from pathmlm.model.runtime.transfer import from_arrays, map_tensors, to_device
from pathmlm.randomness import rng_at, seed_at
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids


class MaskedExample(NamedTuple):
    """An example as one epoch masks it."""

    source: Ids
    target: Ids
    inputs: Ids
    """The source and the target together, as the model sees them."""
    chosen: np.ndarray
    """The positions of `inputs` that the loss is taken on."""
    place: int = 0
    """Its place in the optimiser step."""
    seed: int = 0
    """For any further random choice about it."""
    references: Sequence[str] = ()


Masker = Callable[[Example, Layout, np.random.Generator], MaskedExample]


class Counts(NamedTuple):
    """What a loss is divided by."""

    examples: int
    masks: int
    target_tokens: int
    tokens: int

    @classmethod
    def of(cls, rows: Sequence[MaskedExample]) -> Self:
        masks, target_tokens = sum(int(row.chosen.sum()) for row in rows), sum(len(row.target) for row in rows)
        return cls(len(rows), masks, target_tokens, sum(len(row.inputs) for row in rows))


@dataclass
class Batch:
    """A micro-batch: what one pass trains on."""

    rows: Sequence[MaskedExample]
    counts: Counts
    step_counts: Counts
    """The counts of the whole optimiser step, or of the whole validation set."""
    tensors: Any = None
    """The rows as the stage packs them."""
    is_filler: bool = False
    """Whether it only keeps the ranks in step."""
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
    masking: Masker
    pack: Callable[[Sequence[MaskedExample]], object]
    micro_size: int
    rank: int = 0
    ranks: int = 1

    def __call__(self, step: Sequence[Item]) -> list[Batch]:
        """This rank's micro-batches of an optimiser step."""
        rows = by_length(self.mask(step))
        if len(rows) == len(step):
            groups = [list(group) for group in batched(rows, self.micro_size)]
        else:  # packed text
            groups = [
                rows[part] for part in equal_parts([len(row.inputs) for row in rows], len(step) // self.micro_size)
            ]
        counts, own = Counts.of(rows), groups[self.rank :: self.ranks]
        return [Batch(group, Counts.of(group), counts, self.pack(group), after=step[-1].after) for group in own]

    def mask(self, items: Iterable[Item]) -> list[MaskedExample]:
        rows: list[MaskedExample] = []
        for item in items:
            for piece, example in enumerate(item.examples):
                address = (*item.address, piece) if piece else item.address
                row = self.masking(example, self.layout, rng_at("mask", *address))
                rows.append(row._replace(place=len(rows), seed=seed_at("draw", *address), references=item.references))
        return rows

    def validation_batches(self, items: Iterable[Item]) -> list[Batch]:
        """This rank's, yet to be packed. Every rank gets the same number."""
        rows = self.mask(items)
        counts = Counts.of(rows)
        batches = [Batch(group, Counts.of(group), counts) for group in batched(by_length(rows), self.micro_size)]
        # Shuffled, so that trainer.limit_val_batches does not pick the shortest rows.
        batches = [batches[i] for i in rng_at("validation").permutation(len(batches))]
        batches += [Batch(rows[:1], Counts.of(rows[:1]), counts, is_filler=True)] * (-len(batches) % self.ranks)
        return batches[self.rank :: self.ranks]


def by_length(rows: Sequence[MaskedExample]) -> list[MaskedExample]:
    """Sort from short to long, with the examples of one source side by side."""
    longest: dict[Ids, int] = {}
    for row in rows:
        longest[row.source] = max(longest.get(row.source, 0), len(row.inputs))
    return sorted(rows, key=lambda row: (longest[row.source], row.source, len(row.target)))


def equal_parts(sizes: Sequence[int], count: int) -> list[slice]:
    """Cut a sequence into `count` parts, none empty, whose sizes add up to about the same."""
    sums, cuts = np.cumsum(sizes), [0]
    for part in range(1, count + 1):
        even = int(np.searchsorted(sums, sums[-1] * part / count, side="right"))
        cuts.append(min(max(even, cuts[-1] + 1), len(sizes) - count + part))
    return [slice(*cuts[part : part + 2]) for part in range(count)]
