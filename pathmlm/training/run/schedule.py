"""A run in numbers: how long it is, and how a step is cut into micro-batches."""

import math
from dataclasses import dataclass

from lightning import Trainer

from pathmlm.errors import InputError
from pathmlm.training.config.train import DataConfig
from pathmlm.training.config.trainer import DEFAULT_EPOCHS, TrainerOptions


@dataclass(frozen=True)
class Schedule:
    steps: int
    validation_interval: int
    """In optimiser steps."""
    micro_size: int
    accumulation: int
    devices: int

    def apply(self, trainer: Trainer) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self.steps
        trainer.accumulate_grad_batches = self.accumulation
        trainer.val_check_interval = self.validation_interval * self.accumulation  # Lightning counts micro-batches


def check_batch_size(data: DataConfig, devices: int) -> None:
    total, micro = data.global_batch_size, data.micro_batch_size
    if total % ((micro or 1) * devices):
        own = f"data.micro_batch_size ({micro}) times " if micro else ""
        raise InputError(
            f"data.global_batch_size ({total}) must be a multiple of {own}the number of devices ({devices}). "
            "Change one of them."
        )


def plan_schedule(
    options: TrainerOptions, data: DataConfig, devices: int, micro_limit: int, epoch_size: int | None
) -> Schedule:
    share = data.global_batch_size // devices
    micro = data.micro_batch_size or max(size for size in range(1, min(share, micro_limit) + 1) if share % size == 0)
    steps_per_epoch = (epoch_size or 0) / data.global_batch_size
    steps, epochs = options.get("max_steps", -1), options.get("max_epochs") or -1
    limits = [limit for limit in (steps, math.ceil(epochs * steps_per_epoch)) if limit > 0]
    interval = options["val_check_interval"]
    return Schedule(
        steps=min(limits, default=math.ceil(DEFAULT_EPOCHS * steps_per_epoch)),
        validation_interval=interval if isinstance(interval, int) else math.ceil(interval * steps_per_epoch),
        micro_size=micro,
        accumulation=share // micro,
        devices=devices,
    )
