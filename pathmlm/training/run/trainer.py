"""Lightning's Trainer from the `trainer.*` settings."""

from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pathmlm.errors import InputError, at_least, first_line, unknown
from pathmlm.training.callbacks.loggers import MetricsFile, ResumedTensorBoard
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.train import DataConfig
from pathmlm.training.distributed.strategies import STRATEGIES, strategy_options
from pathmlm.training.run.machine import MachineSettings, log_interval

Options = dict[str, Any]
"""The arguments of Lightning's Trainer, and a few of our own."""

OURS = (
    "max_steps",
    "max_epochs",
    "val_check_interval",
    "enable_progress_bar",
    "tf32",
    "reduce_every_micro_batch",
    "timeout_minutes",
)
"""Options that pathmlm acts on itself."""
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


def trainer_problems(options: Options, data: DataConfig) -> Iterator[str]:
    numbers = {name: value for name, value in options.items() if isinstance(value, int | float) and value != -1}
    names = [name for name in ("max_steps", "max_epochs", "log_every_n_steps") if name in numbers]
    yield from at_least(1, SimpleNamespace(**numbers), *names, prefix="trainer.")
    if not numbers.get("val_check_interval", 0) > 0:
        yield "trainer.val_check_interval must be a number of steps, or a share of an epoch such as 0.5."
    if not 0 < options["timeout_minutes"] < 1e6:
        yield "trainer.timeout_minutes must be above 0, and below a million."
    if str(options["precision"] or "auto") not in PRECISIONS:
        yield f"{unknown('trainer.precision', str(options['precision']), PRECISIONS)} The weights always stay in fp32."
    if options["strategy"] not in STRATEGIES:
        yield unknown("trainer.strategy", str(options["strategy"]), STRATEGIES)
    by_epoch = "max_steps" not in numbers or "max_epochs" in numbers or isinstance(options["val_check_interval"], float)
    if data.streaming and by_epoch:
        yield "a stream's epochs have no known size. Give trainer.max_steps, and trainer.val_check_interval in steps."


def uses_cpu(options: Options) -> bool:
    return options["accelerator"] == "cpu" or (options["accelerator"] == "auto" and not torch.cuda.is_available())


def build_trainer(options: Options, machine: MachineSettings, folder: RunFolder) -> Trainer:
    """A trainer that knows its devices, and has the user's callbacks. `Schedule.apply` tells it how long to run."""
    on_cpu, loggers = uses_cpu(options), options.get("logger")
    if loggers in (None, True):
        loggers = ResumedTensorBoard(folder.path, name="tensorboard", version="", default_hp_metric=False)
    precision = fastest_precision(on_cpu) if machine.precision == "auto" else machine.precision
    chosen = strategy_options(options["strategy"], precision, on_cpu, machine.reduce_every_micro_batch)
    chosen["plugins"] += listed(options.get("plugins"))
    chosen |= {
        "logger": [MetricsFile(folder.metrics), *listed(loggers)],
        "callbacks": listed(options.get("callbacks")),
        "enable_model_summary": bool(options.get("enable_model_summary")),
        "log_every_n_steps": options.get("log_every_n_steps") or log_interval(on_cpu),
    }
    try:
        return Trainer(
            **{name: value for name, value in options.items() if name not in OURS} | chosen,
            max_epochs=-1,
            check_val_every_n_epoch=None,
            default_root_dir=folder.path,
            enable_checkpointing=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"in the trainer.* settings: {first_line(error)}") from error


def stand_in_trainer(options: Options, machine: MachineSettings, folder: RunFolder) -> Trainer:
    """One CPU process, for a dry run on a machine that lacks the run's devices."""
    local = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "plugins": LightningEnvironment()}
    return build_trainer(options | local, replace(machine, precision="32-true"), folder)


def lacks_devices(options: Options) -> bool:
    return options["accelerator"] in ("gpu", "cuda") and torch.cuda.device_count() < _devices_per_node(options)


def planned_devices(options: Options) -> int:
    return _devices_per_node(options) * options["num_nodes"]


def _devices_per_node(options: Options) -> int:
    devices = options["devices"]
    if isinstance(devices, list) or "," in str(devices):
        return len(devices if isinstance(devices, list) else devices.strip(",").split(","))
    return int(devices) if str(devices).isdigit() else max(1, torch.cuda.device_count())


def fastest_precision(on_cpu: bool) -> str:
    """bf16-mixed where the hardware has bf16 arithmetic; emulated, it is far slower than fp32."""
    if on_cpu:
        native = torch.cpu._is_avx512_bf16_supported()
    else:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "32-true"


def listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
