"""The `trainer.*` flags: the arguments of Lightning's Trainer, described as pathmlm uses them, and a few of our own."""

from argparse import SUPPRESS

from jsonargparse import ArgumentParser
from lightning import Trainer

from pathmlm.training.distributed.strategies import STRATEGIES
from pathmlm.training.run.schedule import DEFAULT_EPOCHS
from pathmlm.training.run.trainer import TAKEN

OWN: dict[str, tuple[object, object, str]] = {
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
    "accelerator": "cpu, gpu, or auto for GPUs where there are any.",
    "logger": "Lightning loggers, as class_path and init_args, in place of TensorBoard. metrics.csv stays.",
    "callbacks": "Lightning callbacks such as EarlyStopping, as class_path and init_args. pathmlm does the saving "
    "(checkpoint.*) and the progress bar itself.",
    "plugins": "Lightning plugins such as a cluster environment, as class_path and init_args.",
    # Without effect here, but saved configs hold them.
    **dict.fromkeys(("limit_test_batches", "limit_predict_batches", "sync_batchnorm", "model_registry"), SUPPRESS),
}


def add_trainer_flags(parser: ArgumentParser) -> None:
    parser.add_class_arguments(Trainer, "trainer", skip={*TAKEN, *OWN}, instantiate=False)
    group = parser.groups["trainer"]  # type: ignore[index]
    for name, (kind, default, text) in OWN.items():
        group.add_argument(f"--trainer.{name}", type=kind, default=default, help=text)
    for name, text in REWORDED.items():
        action = parser._option_string_actions[f"--trainer.{name}"]
        # jsonargparse would list every subclass that it knows, whether pathmlm takes it or not.
        action.help, vars(action)["extra_help"] = text, lambda: ""
