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

from pathmlm.data.examples import Example
from pathmlm.data.order import Stream, micro_batches
from pathmlm.model.batch import Batch, pad
from pathmlm.model.layout import Layout
from pathmlm.objectives.masking import MASKINGS, Masked
from pathmlm.randomness import rng_at, seed_at
from pathmlm.training.config import TrainConfig


class Draw(NamedTuple):
    """An example as one epoch masks it."""

    example: Example
    masked: Masked
    place: int
    """Its place in the stream of all epochs."""
    seed: int
    """For any further random choice about it."""


@dataclass(frozen=True)
class Totals:
    """Counts over a whole optimiser step, or the whole validation set."""

    examples: int
    masked: int
    target_tokens: int
    tokens: int

    @classmethod
    def of(cls, draws: Sequence[Draw]) -> "Totals":
        masked = sum(sum(draw.masked.chosen) for draw in draws)
        target_tokens = sum(len(draw.example.target) for draw in draws)
        return cls(len(draws), masked, target_tokens, target_tokens + sum(len(draw.example.source) for draw in draws))


class MicroBatch:
    """What one pass trains on."""

    def __init__(self, draws: Sequence[Draw], totals: Totals, counts: bool = True) -> None:
        self.draws, self.totals = draws, totals
        self.counts = counts
        """False for a filler that only keeps the ranks in step."""
        self.inputs: Batch
        self.gold: Tensor  # [targets, width]
        self.chosen: Tensor  # [targets, width]

    def to(self, device: torch.device, **_: object) -> "MicroBatch":
        """Make the tensors. Lightning calls this."""
        examples, masked = [draw.example for draw in self.draws], [draw.masked for draw in self.draws]
        self.inputs = Batch.of([example.source for example in examples], [row.inputs for row in masked], device)
        self.gold = pad([example.target for example in examples]).to(device)
        self.chosen = pad([row.chosen for row in masked], torch.bool).to(device)
        return self


class MaskedData(LightningDataModule):
    """Training is one stream that starts at the trainer's step; validation has the same masks in every run."""

    def __init__(
        self, config: TrainConfig, layout: Layout, train: list[Example], validation: list[Example], micro_size: int
    ) -> None:
        super().__init__()
        self.config, self.layout, self.micro_size = config, layout, micro_size
        self.train, self.validation = train, validation

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        examples = self.trainer.lightning_module.targets(self.train)  # type: ignore[operator]
        self.stream = Stream(examples, self.config.seed, self.config.data.targets_per_source)

    def step_batches(self, step: int) -> list[MicroBatch]:
        """The micro-batches of an optimiser step, for all ranks."""
        size = self.config.data.global_batch_size
        draws = []
        for place in range(step * size, (step + 1) * size):
            epoch, index = self.stream[place]
            draws.append(self._draw(self.stream.examples[index], place, self.config.seed, epoch, index))
        return self._batches(draws)

    def train_dataloader(self) -> DataLoader:
        def batches() -> Iterator[MicroBatch]:
            assert self.trainer is not None
            for step in range(self.trainer.global_step, self.trainer.max_steps):
                yield from self._own(self.step_batches(step))

        return DataLoader(_Iterable(batches), batch_size=None)

    def val_dataloader(self) -> list[DataLoader]:
        assert self.trainer is not None
        batches = self._batches([self._draw(example, i, "validation", i) for i, example in enumerate(self.validation)])
        # Shuffled, so that trainer.limit_val_batches does not pick the shortest rows.
        batches = [batches[i] for i in rng_at("validation").permutation(len(batches))]
        filler = MicroBatch(batches[0].draws[:1], batches[0].totals, counts=False)
        own = self._own(batches + [filler] * (-len(batches) % self.trainer.world_size))
        return [DataLoader(own, batch_size=None)]  # type: ignore[arg-type]

    def _draw(self, example: Example, place: int, *address: int | str) -> Draw:
        masked = MASKINGS[self.config.objective.name](example.target, self.layout, rng_at("mask", *address))
        return Draw(example, masked, place, seed_at("draw", *address))

    def _batches(self, draws: list[Draw]) -> list[MicroBatch]:
        totals = Totals.of(draws)
        groups = micro_batches([draw.example for draw in draws], self.micro_size)
        return [MicroBatch([draws[i] for i in group], totals) for group in groups]

    def _own(self, batches: list[MicroBatch]) -> list[MicroBatch]:
        assert self.trainer is not None
        return batches[self.trainer.global_rank :: self.trainer.world_size]


class _Iterable(IterableDataset):
    def __init__(self, make: Callable[[], Iterator[MicroBatch]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[MicroBatch]:
        return self.make()
