"""Masked micro-batches for one rank.

Every rank masks the whole optimiser step, which is cheap, and keeps its share. So each knows the step's loss
denominators with no communication, and a step holds the same examples and masks on any number of devices.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from pathmlm.data.sampler import Item, Position, References
from pathmlm.data.shuffling import by_length, equal_parts
from pathmlm.data.store import Example, Store
from pathmlm.model.batch import Batch, Tokens, pad
from pathmlm.model.layout import Layout
from pathmlm.objectives.masking import MASKINGS, Masked
from pathmlm.randomness import rng_at, seed_at
from pathmlm.sequences import batched
from pathmlm.training.config import TrainConfig


class Draw(NamedTuple):
    """An example as one epoch masks it."""

    example: Example
    masked: Masked
    place: int
    """Its place in the optimiser step."""
    seed: int
    """For any further random choice about it."""
    references: References | None = None


@dataclass(frozen=True)
class Totals:
    """Counts over a whole optimiser step, or the whole validation set."""

    examples: int
    masked: int
    target_tokens: int
    tokens: int

    @classmethod
    def of(cls, draws: Sequence[Draw]) -> "Totals":
        masked = sum(sum(part.chosen) for draw in draws for part in (draw.masked, draw.masked.prefix) if part)
        target_tokens = sum(len(draw.example.target) for draw in draws)
        return cls(len(draws), masked, target_tokens, target_tokens + sum(len(draw.example.source) for draw in draws))


class MicroBatch:
    """What one pass trains on."""

    def __init__(
        self, draws: Sequence[Draw], totals: Totals, after: Position | None = None, counts: bool = True
    ) -> None:
        self.draws, self.totals = draws, totals
        self.after = after
        """Where a stream goes on after this step."""
        self.counts = counts
        """False for a filler that only keeps the ranks in step."""
        self.inputs: Batch
        self.gold: Tensor  # [targets, width]
        self.chosen: Tensor  # [targets, width]
        self.prefix: tuple[Tensor, Tensor] | None = None
        """The same two for the sources, where they have masks too."""

    def to(self, device: torch.device, **_: object) -> "MicroBatch":
        """Make the tensors. Lightning calls this."""
        (sources, targets), masked = zip(*(d.example for d in self.draws), strict=True), [d.masked for d in self.draws]
        self.inputs = Batch.of(sources, [row.inputs for row in masked], device)
        self.gold, self.chosen = pad(targets).to(device), pad([row.chosen for row in masked], torch.bool).to(device)
        if prefixes := [row.prefix for row in masked if row.prefix]:
            source = Tokens.of([prefix.inputs for prefix in prefixes], device)
            self.inputs = Batch(source, self.inputs.target, torch.arange(len(prefixes), device=device))
            self.prefix = pad(sources).to(device), pad([prefix.chosen for prefix in prefixes], torch.bool).to(device)
        return self


@dataclass
class Batching:
    """From items to the micro-batches of all ranks."""

    config: TrainConfig
    layout: Layout
    micro_size: int

    def steps(self, items: Iterator[Item]) -> Iterator[list[MicroBatch]]:
        for step in batched(items, self.config.data.global_batch_size):
            draws: list[Draw] = []
            for item in step:
                for piece, example in enumerate(item.examples):
                    address = self.config.seed, *item.address, *([piece] if piece else [])
                    draws.append(self._draw(example, len(draws), *address)._replace(references=item.references))
            totals, draws = Totals.of(draws), _sorted(draws)
            if len(draws) == len(step):
                groups = [list(group) for group in batched(draws, self.micro_size)]
            else:
                sizes = [len(draw.example.source) + len(draw.example.target) for draw in draws]
                groups = [draws[part] for part in equal_parts(sizes, len(step) // self.micro_size)]
            yield [MicroBatch(group, totals, step[-1].after) for group in groups]

    def validation(self, store: Store, ranks: int) -> list[MicroBatch]:
        """The same masks in every run, and as many batches for every rank."""
        draws = [self._draw(example, i, "validation", i) for i, example in enumerate(store.examples())]
        totals = Totals.of(draws)
        batches = [MicroBatch(group, totals) for group in batched(_sorted(draws), self.micro_size)]
        # Shuffled, so that trainer.limit_val_batches does not pick the shortest rows.
        batches = [batches[i] for i in rng_at("validation").permutation(len(batches))]
        return batches + [MicroBatch(draws[:1], totals, counts=False)] * (-len(batches) % ranks)

    def _draw(self, example: Example, place: int, *address: int | str) -> Draw:
        objective = self.config.objective
        options = {"min_rate": objective.min_rate} if objective.min_rate else {}
        masked = MASKINGS[objective.name](example.target, self.layout, rng_at("mask", *address), **options)
        if prefix := masked.prefix:
            (opening, text), split = example, len(prefix.inputs)
            example = Example(opening + text[:split], text[split:])
            masked = masked._replace(prefix=Masked([*opening, *prefix.inputs], [False] * len(opening) + prefix.chosen))
        return Draw(example, masked, place, seed_at("draw", *address))


class MaskedData(LightningDataModule):
    """Training is one stream that starts at the trainer's step. `items` is called once all ranks have started."""

    def __init__(self, batching: Batching, items: Callable[[], Iterator[Item]], validation: Store | None) -> None:
        super().__init__()
        self.batching, self.make_items, self.validation = batching, items, validation

    def setup(self, stage: str) -> None:
        self.steps = self.batching.steps(self.make_items())

    def train_dataloader(self) -> DataLoader:
        def batches() -> Iterator[MicroBatch]:
            assert self.trainer is not None
            for _, step in zip(range(self.trainer.global_step, self.trainer.max_steps), self.steps, strict=False):
                yield from self._own(step)

        return DataLoader(_Iterable(batches), batch_size=None)

    def val_dataloader(self) -> list[DataLoader]:
        assert self.trainer is not None and self.validation is not None
        own = self._own(self.batching.validation(self.validation, self.trainer.world_size))
        return [DataLoader(own, batch_size=None)]  # type: ignore[arg-type]

    def _own(self, batches: list[MicroBatch]) -> list[MicroBatch]:
        assert self.trainer is not None
        return batches[self.trainer.global_rank :: self.trainer.world_size]


def _sorted(draws: list[Draw]) -> list[Draw]:
    return [draws[i] for i in by_length([draw.example for draw in draws])]


class _Iterable(IterableDataset):
    def __init__(self, make: Callable[[], Iterator[MicroBatch]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[MicroBatch]:
        return self.make()
