"""The `trainer.*` flags: the arguments of Lightning's Trainer, described as pathmlm uses them, and a few of our own."""

from argparse import SUPPRESS
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from jsonargparse import ArgumentParser

from pathmlm.errors import at_least, unknown
from pathmlm.training.config.train import DataConfig

TrainerOptions = dict[str, Any]
"""The arguments of Lightning's Trainer, and a few of our own."""

DEFAULT_EPOCHS = 3
ZERO = [f"deepspeed_stage_{stage}" for stage in ("1", "1_offload", "2", "2_offload", "3", "3_offload")]
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "fsdp", *ZERO)
ACCELERATORS = ("auto", "cpu", "gpu", "cuda")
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

OWN: dict[str, tuple[object, object, str]] = {
    "accelerator": (str, "auto", "cpu, gpu, or auto for CUDA GPUs where there are any."),
    "devices": (list[int] | str | int, "auto", "How many devices of each node to use, or a list of them; -1 for all."),
    "strategy": (str, "auto", f"One of {', '.join(STRATEGIES)}."),
    "precision": (
        int | str | None,
        None,
        "32-true, bf16-mixed, 16-mixed, or auto: bf16-mixed where the hardware has bf16 arithmetic. Default: auto on a "
        "GPU, and 32-true on a CPU.",
    ),
    "tf32": (
        bool | None,
        None,
        "Let a GPU round the inputs of fp32 matrix products. Default: true, unless the precision is 32-true.",
    ),
    "reduce_every_micro_batch": (
        bool | None,
        None,
        "FSDP, ZeRO-2 and ZeRO-3: exchange gradients after every micro-batch, and not once a step, so that no device "
        "holds them whole. Default: false.",
    ),
    "timeout_minutes": (
        float,
        30.0,
        "End the job when a rank has waited this long for the others. It does not count while the teacher decodes.",
    ),
    "max_epochs": (
        int | None,
        None,
        f"Stop after this many epochs. Default: {DEFAULT_EPOCHS}, unless max_steps is set.",
    ),
    "max_steps": (int, -1, "Stop after this many optimiser steps. -1 leaves it to max_epochs."),
    "val_check_interval": (
        int | float,
        500,
        "Optimiser steps between validations, or a share of an epoch such as 0.5.",
    ),
    "num_sanity_val_steps": (int | None, 0, "Validation batches to run before training, as a check."),
    "log_every_n_steps": (int | None, None, "Optimiser steps between logged ones. Default: 10 on a GPU, 1 on a CPU."),
    "gradient_clip_val": (int | float | None, 1.0, "The most that the gradient's norm may be; null for no limit."),
    "enable_model_summary": (bool | None, None, "Print the model's parts before training. Default: false."),
}
"""The type, default and help of each flag that is not Lightning's own, or that Lightning describes otherwise."""

REWORDED = {
    "logger": "Lightning loggers, as class_path and init_args, in place of TensorBoard. metrics.csv stays.",
    "callbacks": "Lightning callbacks such as EarlyStopping, as class_path and init_args. pathmlm does the saving "
    "(checkpoint.*) and the progress bar itself.",
    "plugins": "Lightning plugins such as a cluster environment, as class_path and init_args.",
    # Without effect here, but saved configs hold them.
    **dict.fromkeys(("limit_test_batches", "limit_predict_batches", "sync_batchnorm", "model_registry"), SUPPRESS),
}


def add_trainer_flags(parser: ArgumentParser, with_lightning: bool) -> None:
    """Lightning takes seconds to import, so the short help goes without its further flags."""
    if with_lightning:
        from lightning import Trainer

        parser.add_class_arguments(Trainer, "trainer", skip={*TAKEN, *OWN}, instantiate=False)
        for name, text in REWORDED.items():
            action = parser._option_string_actions[f"--trainer.{name}"]
            # jsonargparse would list every subclass that it knows, whether pathmlm takes it or not.
            action.help, vars(action)["extra_help"] = text, lambda: ""
    for name, (kind, default, text) in OWN.items():
        (parser.groups or {}).get("trainer", parser).add_argument(
            f"--trainer.{name}", type=kind, default=default, help=text
        )


def trainer_problems(options: TrainerOptions, data: DataConfig) -> Iterator[str]:
    numbers = {name: value for name, value in options.items() if isinstance(value, int | float) and value != -1}
    names = [name for name in ("max_steps", "max_epochs", "log_every_n_steps") if name in numbers]
    yield from at_least(1, SimpleNamespace(**numbers), *names, prefix="trainer.")
    if not numbers.get("val_check_interval", 0) > 0:
        yield "trainer.val_check_interval must be a number of steps, or a share of an epoch such as 0.5."
    if not 0 < options["timeout_minutes"] < 1e6:
        yield "trainer.timeout_minutes must be above 0, and below a million."
    if str(options["precision"] or "auto") not in PRECISIONS:
        yield f"{unknown('trainer.precision', str(options['precision']), PRECISIONS)} The weights always stay in fp32."
    if options["accelerator"] not in ACCELERATORS:
        yield f"{unknown('trainer.accelerator', options['accelerator'], ACCELERATORS)} Only CUDA's GPUs are supported."
    if options["strategy"] not in STRATEGIES:
        yield unknown("trainer.strategy", str(options["strategy"]), STRATEGIES)
    by_epoch = "max_steps" not in numbers or "max_epochs" in numbers or isinstance(options["val_check_interval"], float)
    if data.streaming and by_epoch:
        yield "a stream's epochs have no known size. Give trainer.max_steps, and trainer.val_check_interval in steps."
