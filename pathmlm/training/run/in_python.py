"""A run that a script or a notebook starts."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning import Callback

from pathmlm.data.readers.in_memory import Rows
from pathmlm.errors import InputError
from pathmlm.training.config.parsing import Config, peek, python_arguments
from pathmlm.training.distributed.timeouts import wait_for_all_ranks
from pathmlm.training.run.run import Run
from pathmlm.training.run.trainer import silence_libraries


def train_in_python(
    given: Config, train: Rows | None, validation: Rows | None, callbacks: Iterable[Callback]
) -> tuple[Path, torch.device]:
    """Train. Returns the model folder, once it is whole, and this rank's device."""
    silence_libraries()
    with showing_notes():
        arguments = python_arguments(given, train, validation)
        if peek(arguments).dry_run:
            raise InputError("a dry run gives no model. Leave out dry_run, or use `pathmlm train --dry_run`.")
        run = Run(arguments, callbacks)
        run.train()
    if torch.distributed.is_initialized():
        wait_for_all_ranks(run.trainer)
    return run.folder.model, run.trainer.strategy.root_device


@contextmanager
def showing_notes() -> Iterator[None]:
    """Show notes as the command does, unless the program has set up logging itself."""
    log, handler = logging.getLogger("pathmlm"), logging.StreamHandler()
    level = log.level
    if not log.hasHandlers():
        log.setLevel(level or logging.INFO)
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
