"""When checkpoints are written: at intervals, at the end, and on a signal."""

import signal
import threading
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from pathmlm.files import atomic
from pathmlm.training.config import CheckpointConfig
from pathmlm.training.folder import RunFolder


class AtomicCheckpointIO(TorchCheckpointIO):
    """Streams to a scratch file beside the checkpoint, where Lightning would first copy it all in memory."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)


class Saving(Callback):
    """Saves a step once it is wholly done, its validation included. On a signal, saves at the step's end and stops."""

    def __init__(self, folder: RunFolder, config: CheckpointConfig, description: dict[str, Any]) -> None:
        self.folder, self.config, self.description = folder, config, description
        self.signalled = False
        self.interrupted = False
        """Whether all ranks have agreed to stop for a signal."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.saved = self.seen = trainer.global_step
        # Lightning times validation by this count of micro-batches, which depends on the hardware.
        trainer.fit_loop.epoch_loop.batch_progress.total.ready = trainer.global_step * trainer.accumulate_grad_batches
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._note_signal)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if trainer.global_step % self.config.every_steps == 0:
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.global_step != self.seen:
            self.seen = trainer.global_step
            if trainer.global_step == trainer.max_steps:
                trainer.val_check_batch = 1  # the last step is always validated
            elif trainer.strategy.reduce_boolean_decision(self.signalled, all=False):
                self.interrupted = trainer.should_stop = True
                if trainer.global_step * trainer.accumulate_grad_batches % (trainer.val_check_batch or 1):
                    trainer.limit_val_batches = 0  # Lightning would add a validation that an unbroken run lacks

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["pathmlm"] = self.description
        # The step alone gives the place in the data. Lightning's own counters would tie it to the batch layout.
        del checkpoint["loops"]
        checkpoint["epoch"] = 0

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        progress = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress
        progress.optimizer.step.total.completed = checkpoint["global_step"]

    def _save(self, trainer: Trainer) -> None:
        if trainer.global_step != self.saved:
            self.saved = trainer.global_step
            trainer.save_checkpoint(self.folder.checkpoint_at(self.saved), weights_only=False)
            if trainer.is_global_zero:
                self.folder.prune(self.saved, self.config.keep)

    def _note_signal(self, number: int, frame: Any) -> None:
        if self.signalled and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signalled = True
