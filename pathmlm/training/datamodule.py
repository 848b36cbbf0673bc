"""The dataloaders. The main process picks each step's examples, and workers turn them into micro-batches."""

import os
import signal
import sqlite3
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset

from pathmlm.data.cache.store import TEMPORARY
from pathmlm.data.collate import Batch
from pathmlm.data.sampling.sampler import Position
from pathmlm.files import writing
from pathmlm.processes import STOP_SIGNALS, exit_with_parent
from pathmlm.training.distributed.timeouts import wait_for_all_ranks
from pathmlm.training.stages.base import Stage


class StageData(LightningDataModule):
    """Training is one stream that goes on after `used` items, where streams stand at `positions`.

    What a step holds depends on its number alone, so the workers and how far they are ahead change nothing.
    """

    stage: Stage
    micro_size: int
    used: int = 0
    positions: Sequence[Position] = ()
    before_setup: Callable[[], None] | None = None
    trainer: Trainer
    _batches: Generator[Batch] | None = None

    def setup(self, stage: str) -> None:
        """Lightning calls this once all ranks have started, so they can share the work of making the targets."""
        if self.before_setup:
            self.before_setup()
        collator = self.stage.collator(self.micro_size)
        self.collator = replace(collator, rank=self.trainer.global_rank, ranks=self.trainer.world_size)
        if stage == "fit":
            wait_for_all_ranks(self.trainer)  # which connects their hosts now, while none is busy
            with writing(TEMPORARY, sqlite3.OperationalError):
                self.targets = self.stage.targets(self.trainer)
            self.stage.set_shortlist(self.targets)

    def train_dataloader(self) -> Iterable[Batch]:
        self._batches = self.micro_batches(self.used, self.trainer.max_steps - self.trainer.global_step)
        return self._batches

    def val_dataloader(self) -> Iterable[Batch]:
        store = self.stage.splits.validation
        batches = self.collator.validation_batches(self.stage.validation_items(store)) if store else []
        return SizedBatches(
            lambda: (replace(one, tensors=self.collator.pack(one.rows)) for one in batches), len(batches)
        )

    def close(self) -> None:
        """Stop the workers. They ignore SIGTERM, so Python would wait for them at its exit."""
        if self._batches:
            self._batches.close()

    def micro_batches(self, used: int, steps: int | None) -> Generator[Batch]:
        """This rank's micro-batches of so many optimiser steps, after the first `used` items."""
        device, workers = self.trainer.strategy.root_device, self.stage.config.data.workers
        loader = DataLoader(
            _AsGiven(),
            batch_size=None,
            sampler=islice(self.stage.steps(self.targets, used, self.positions), steps),
            collate_fn=self.collator,
            num_workers=data_workers(device, self.trainer.num_devices) if workers is None else workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
        )
        asked, collated = time.perf_counter(), iter(loader)
        try:
            for batches in collated:
                batches[0].waited = time.perf_counter() - asked
                yield from batches
                asked = time.perf_counter()
        finally:
            if loader.num_workers:
                collated._shutdown_workers()  # type: ignore[attr-defined]


@dataclass
class SizedBatches:
    """A known number of batches. Not a DataLoader, which Lightning would share out among the ranks once more."""

    make: Callable[[], Iterator[Batch]]
    count: int

    def __iter__(self) -> Iterator[Batch]:
        yield from self.make()

    def __len__(self) -> int:
        return self.count


def data_workers(device: torch.device, ranks_on_node: int) -> int:
    """The default number of data workers. On a CPU the cores are better spent on the model."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(4, cores // ranks_on_node - 1)) if device.type == "cuda" else 0


class _AsGiven(Dataset):
    """The sampler gives the examples themselves, since a stream has no indices."""

    def __getitem__(self, examples: object) -> object:
        return examples


def _start_worker(number: int) -> None:
    """Ignore a scheduler's signal to the whole job. The workers must live until the step is finished and saved."""
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    exit_with_parent()
