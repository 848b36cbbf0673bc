"""Lightning's Trainer from the `trainer.*` settings."""

import logging
import warnings
from dataclasses import replace

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pathmlm.errors import InputError, first_line
from pathmlm.training.callbacks.loggers import MetricsFile, ResumedTensorBoard
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.trainer import TrainerOptions
from pathmlm.training.distributed.strategies import strategy_options
from pathmlm.training.run.machine import MachineSettings

IDLE_WARNINGS = (
    "The `srun` command is available",  # as on any login node
    ".*LeafSpec.*is deprecated",  # between Lightning and torch
    "`torch.distributed.* is deprecated",  # between DeepSpeed and torch
    "Since DeepSpeed handles gradient clipping",  # and we let it
    "FSDP2-wrapped module .* returned a view tensor",  # which nothing changes in place
)
OURS = ("max_steps", "max_epochs", "val_check_interval", "enable_progress_bar", "timeout_minutes")
"""Options that pathmlm acts on itself, as it does on those of `MachineSettings`."""


def uses_cpu(options: TrainerOptions) -> bool:
    return options["accelerator"] == "cpu" or (options["accelerator"] == "auto" and not torch.cuda.is_available())


def build_trainer(options: TrainerOptions, machine: MachineSettings, folder: RunFolder) -> Trainer:
    """A trainer that knows its devices, and has the user's callbacks. `Schedule.apply` tells it how long to run."""
    on_cpu, loggers = uses_cpu(options), options.get("logger")
    if loggers in (None, True):
        loggers = ResumedTensorBoard(folder.path, name="tensorboard", version="", default_hp_metric=False)
    precision = fastest_precision(on_cpu) if machine.precision == "auto" else machine.precision
    chosen = strategy_options(options["strategy"], precision, on_cpu, machine.reduce_every_micro_batch)
    chosen["plugins"] += listed(options.get("plugins"))
    chosen |= {
        "logger": [MetricsFile(folder.metrics), *listed(loggers)],
        "accelerator": "cpu" if on_cpu else "cuda",  # Lightning would also take Apple's GPU
        "callbacks": listed(options.get("callbacks")),
        "enable_model_summary": bool(options.get("enable_model_summary")),
        "log_every_n_steps": options.get("log_every_n_steps") or (1 if on_cpu else 10),  # logging waits for a GPU
    }
    try:
        return Trainer(
            **{name: value for name, value in options.items() if name not in (*OURS, *vars(machine))} | chosen,
            max_epochs=-1,
            check_val_every_n_epoch=None,
            default_root_dir=folder.path,
            enable_checkpointing=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"in the trainer.* settings: {first_line(error)}") from error


def stand_in_trainer(options: TrainerOptions, machine: MachineSettings, folder: RunFolder) -> Trainer:
    """One CPU process, for a dry run on a machine that lacks the run's devices."""
    local = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "plugins": LightningEnvironment()}
    return build_trainer(options | local, replace(machine, precision="32-true"), folder)


def lacks_devices(options: TrainerOptions) -> bool:
    return options["accelerator"] in ("gpu", "cuda") and torch.cuda.device_count() < _devices_per_node(options)


def planned_devices(options: TrainerOptions) -> int:
    return _devices_per_node(options) * options["num_nodes"]


def _devices_per_node(options: TrainerOptions) -> int:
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


def silence_libraries() -> None:
    """Hide the notices of other libraries that say nothing to a user of pathmlm."""
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    for message in IDLE_WARNINGS:
        warnings.filterwarnings("ignore", message=message)
