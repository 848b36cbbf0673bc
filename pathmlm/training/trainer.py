"""Lightning's Trainer from the `trainer.*` settings, with the batch layout and run length that follow from them."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pathmlm.errors import InputError, at_least, first_line, unknown
from pathmlm.training.callbacks.reporting import MetricsFile, Reporting, ResumedTensorBoard
from pathmlm.training.config import DataConfig
from pathmlm.training.distributed.strategies import STRATEGIES, strategy_options
from pathmlm.training.folder import RunFolder

DEFAULTS = {"gradient_clip_val": 1.0, "log_every_n_steps": 1, "num_sanity_val_steps": 0, "val_check_interval": 500}
DEFAULT_EPOCHS = 3
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed", "auto")

TAKEN = {
    "accumulate_grad_batches": "set data.global_batch_size and data.micro_batch_size",
    "barebones": "set trainer.logger to false",
    "check_val_every_n_epoch": "set trainer.val_check_interval to 1.0 for once an epoch",
    "default_root_dir": "set run_dir",
    "enable_checkpointing": "set checkpoint.every_steps",
    "fast_dev_run": "set trainer.max_steps",
    "gradient_clip_algorithm": "gradients are clipped by their norm",
    "limit_train_batches": "set trainer.max_steps",
    "max_time": "send SIGTERM, which saves; a run that ran out of time would count as finished",
    "min_epochs": "set trainer.max_epochs",
    "min_steps": "set trainer.max_steps",
    "overfit_batches": "train on a smaller file",
    "reload_dataloaders_every_n_epochs": "every epoch is shuffled and masked anew",
    "use_distributed_sampler": "the data is always shared out among the ranks",
}
"""Trainer arguments that pathmlm sets itself, with what to do instead."""


def trainer_problems(options: dict[str, Any], data: DataConfig) -> Iterator[str]:
    numbers = {name: value for name, value in options.items() if isinstance(value, int | float) and value != -1}
    names = [name for name in ("max_steps", "max_epochs", "log_every_n_steps") if name in numbers]
    yield from at_least(1, SimpleNamespace(**numbers), *names, prefix="trainer.")
    if not numbers.get("val_check_interval", 0) > 0:
        yield "trainer.val_check_interval must be a number of steps, or a share of an epoch such as 0.5."
    if str(options["precision"]) not in PRECISIONS:
        yield f"{unknown('trainer.precision', str(options['precision']), PRECISIONS)} The weights always stay in fp32."
    if options["strategy"] not in STRATEGIES:
        yield unknown("trainer.strategy", str(options["strategy"]), STRATEGIES)
    by_epoch = "max_steps" not in numbers or "max_epochs" in numbers or isinstance(options["val_check_interval"], float)
    if data.streaming and by_epoch:
        yield "a stream's epochs have no known size. Give trainer.max_steps, and trainer.val_check_interval in steps."


def build_trainer(options: dict[str, Any], folder: RunFolder) -> Trainer:
    """A trainer that knows its devices. `set_length` and `set_accumulation` complete it."""
    options = dict(options)
    loggers = options.pop("logger", None)
    if loggers in (None, True):
        loggers = ResumedTensorBoard(folder.path, name="tensorboard", version="", default_hp_metric=False)
    for name in ("max_steps", "max_epochs", "val_check_interval"):
        options.pop(name, None)
    on_cpu = options["accelerator"] == "cpu" or (options["accelerator"] == "auto" and not torch.cuda.is_available())
    precision = fastest_precision(on_cpu) if options["precision"] == "auto" else options["precision"]
    chosen = strategy_options(options["strategy"], precision, on_cpu)
    chosen["plugins"] += _listed(options.get("plugins"))
    reporting = Reporting(options.pop("enable_progress_bar", None) is not False)
    options.update(
        logger=[MetricsFile(folder.metrics), *_listed(loggers)],
        callbacks=[reporting, *_listed(options.get("callbacks"))],
        enable_model_summary=bool(options.get("enable_model_summary")),
        **chosen,
    )
    try:
        return Trainer(
            **options,
            max_epochs=-1,
            check_val_every_n_epoch=None,
            default_root_dir=folder.path,
            enable_checkpointing=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"in the trainer.* settings: {first_line(error)}") from error


def fastest_precision(on_cpu: bool) -> str:
    """bf16-mixed where the hardware has bf16 arithmetic; emulated, it is far slower than fp32."""
    if on_cpu:
        native = torch.cpu._is_avx512_bf16_supported()
    else:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "32-true"


def set_accumulation(trainer: Trainer, config: DataConfig) -> int:
    """Derive the accumulation from the global batch size, and return the micro-batch size."""
    total, devices = config.global_batch_size, trainer.world_size
    share = max(1, total // devices)
    micro = config.micro_batch_size or max(size for size in range(1, 33) if share % size == 0)
    if total % (micro * devices):
        raise InputError(
            f"data.global_batch_size ({total}) must be a multiple of data.micro_batch_size ({micro}) times the "
            f"number of devices ({devices}). Change one of them."
        )
    trainer.accumulate_grad_batches = total // (micro * devices)
    return micro


def set_length(trainer: Trainer, options: dict[str, Any], epoch_size: int | None, batch_size: int) -> None:
    """Turn the run's length and the validation interval into optimiser steps, whatever the accumulation."""
    steps_per_epoch = (epoch_size or 0) / batch_size
    steps, epochs = options.get("max_steps", -1), options.get("max_epochs") or -1
    limits = [limit for limit in (steps, math.ceil(epochs * steps_per_epoch)) if limit > 0]
    trainer.fit_loop.epoch_loop.max_steps = min(limits, default=math.ceil(DEFAULT_EPOCHS * steps_per_epoch))
    interval = options["val_check_interval"]
    every = interval if isinstance(interval, int) else math.ceil(interval * steps_per_epoch)
    trainer.val_check_interval = every * trainer.accumulate_grad_batches


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
