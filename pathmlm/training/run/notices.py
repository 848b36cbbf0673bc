"""The notices of other libraries that say nothing to a user of pathmlm."""

import logging
import warnings

IDLE_WARNINGS = (
    ".*does not have many workers",  # validation needs none
    "The `srun` command is available",  # as on any login node
    ".*LeafSpec.*is deprecated",  # between Lightning and torch
    "`torch.distributed.* is deprecated",  # between DeepSpeed and torch
    "Since DeepSpeed handles gradient clipping",  # and we let it
    "FSDP2-wrapped module .* returned a view tensor",  # which nothing changes in place
)


def silence_libraries() -> None:
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    for message in IDLE_WARNINGS:
        warnings.filterwarnings("ignore", message=message)
