"""The dataloaders. The main process picks each step's examples, and workers turn them into micro-batches."""

import signal
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from itertools import islice

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from pathmlm.data.cache.store import Store
from pathmlm.data.collate import Collator, MicroBatch
from pathmlm.data.sampling.sampler import Step
from pathmlm.processes import STOP_SIGNALS, exit_with_parent


class StageData(LightningDataModule):
    """Training is one stream that starts at the trainer's step. `steps` is called once all ranks have started.

    What a step holds depends on its number alone, so the workers and how far they are ahead change nothing.
    """

    def __init__(
        self, collator: Collator, steps: Callable[[], Iterator[Step]], validation: Store | None, workers: int
    ) -> None:
        super().__init__()
        self.collator, self.make_steps, self.validation, self.workers = collator, steps, validation, workers
        self._batches: Generator[MicroBatch] | None = None

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.collator = replace(self.collator, rank=self.trainer.global_rank, ranks=self.trainer.world_size)
        self.steps = self.make_steps()

    def train_dataloader(self) -> Iterator[MicroBatch]:
        assert self.trainer is not None
        steps = islice(self.steps, self.trainer.max_steps - self.trainer.global_step)
        self._batches = micro_batches(steps, self.collator, self.workers, self.trainer.strategy.root_device)
        return self._batches

    def val_dataloader(self) -> list[DataLoader]:
        assert self.validation is not None
        parts = self.collator.validation_parts(self.validation)
        return [DataLoader(_AsGiven(), batch_size=None, sampler=parts, collate_fn=self.collator.micro_batch)]  # type: ignore[arg-type]

    def close(self) -> None:
        """Stop the workers. They ignore SIGTERM, so Python would wait for them at its exit."""
        if self._batches:
            self._batches.close()


def micro_batches(
    steps: Iterator[Step], collator: Collator, workers: int, device: torch.device
) -> Generator[MicroBatch]:
    loader = DataLoader(
        _AsGiven(),
        batch_size=None,
        sampler=steps,
        collate_fn=collator,  # type: ignore[arg-type]
        num_workers=workers,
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
        if workers:
            collated._shutdown_workers()  # type: ignore[attr-defined]


class _AsGiven(Dataset):
    """The sampler gives the examples themselves, since a stream has no indices."""

    def __getitem__(self, examples: object) -> object:
        return examples


def _start_worker(number: int) -> None:
    """A scheduler signals every process of a job. The workers must live until the step is finished and saved."""
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    exit_with_parent()
