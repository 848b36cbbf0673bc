"""Checkpoints: written at intervals, at a new best, at the end and on a signal, and restored at the start."""

import logging
from dataclasses import asdict

import torch
from lightning import Callback, Trainer

from pathmlm.data.collate import MicroBatch
from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint, write_checkpoint
from pathmlm.training.callbacks.divergence import Divergence
from pathmlm.training.config import CheckpointConfig
from pathmlm.training.distributed.signals import StopSignals
from pathmlm.training.folder import RunFolder
from pathmlm.training.stages.finetune_module import FineTuneModule

log = logging.getLogger(__name__)


class Checkpointing(Callback):
    """Saves a step once it is wholly done, its validation included. On a signal, saves at the step's end and stops.

    Lightning's own checkpoints would tie a run to its strategy, its devices and its batch layout.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: CheckpointConfig,
        description: dict[str, object],
        start: Checkpoint | None,
        divergence: Divergence,
    ) -> None:
        self.folder, self.config, self.description, self.start = folder, config, description, start
        self.divergence = divergence
        self.saved = self.seen = start["global_step"] if start else 0
        self.position = start["position"] if start else None
        self.improved = False
        self.interrupted = False
        """Whether all ranks have agreed to stop for a signal."""

    def setup(self, trainer: Trainer, module: FineTuneModule, stage: str) -> None:
        loop = trainer.fit_loop.epoch_loop
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = self.saved
        # Lightning times validation by this count of micro-batches, which depends on the hardware.
        loop.batch_progress.total.ready = self.saved * trainer.accumulate_grad_batches
        self.best = trainer.strategy.broadcast(self._best_so_far() if trainer.is_global_zero else 0.0)

    def on_train_start(self, trainer: Trainer, module: FineTuneModule) -> None:
        shards = module.shards  # ZeRO's must be made before the first step
        if start := self.start:
            trained = {name: weight for name, weight in module.network.named_parameters() if weight.requires_grad}
            shards.set_moments({trained[name]: own for name, own in start["optimizer"].items() if name in trained})
            if start["loss_scale"]:
                shards.set_loss_scale(start["loss_scale"])
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if state := start["callbacks"].get(callback.state_key):
                    callback.load_state_dict(state)
            self.start = None
        self.signals = StopSignals(trainer)

    def on_train_batch_start(self, trainer: Trainer, module: FineTuneModule, batch: MicroBatch, batch_idx: int) -> None:
        self._save(trainer, module, trainer.global_step % self.config.every_steps == 0)

    def on_train_batch_end(
        self, trainer: Trainer, module: FineTuneModule, outputs: object, batch: MicroBatch, batch_idx: int
    ) -> None:
        if trainer.global_step != self.seen:
            self.seen, self.position = trainer.global_step, batch.after and asdict(batch.after)
            if trainer.global_step == trainer.max_steps:
                trainer.val_check_batch = 1  # the last step is always validated
            elif self.signals.reached_any_rank():
                self.interrupted = trainer.should_stop = True
                if trainer.global_step * trainer.accumulate_grad_batches % (trainer.val_check_batch or 1):
                    trainer.limit_val_batches = 0  # Lightning would add a validation that an unbroken run lacks

    def on_validation_end(self, trainer: Trainer, module: FineTuneModule) -> None:
        if trainer.sanity_checking:
            return
        name = self.config.best
        if (value := trainer.callback_metrics.get(f"validation/{name}")) is None:
            log.warning("checkpoint.best names %s, which validation does not report. No best is kept.", name)
            return
        worth = float(-value if name.endswith(("loss", "perplexity")) else value)
        if worth > self.best:
            self.best, self.improved = worth, True

    def on_train_end(self, trainer: Trainer, module: FineTuneModule) -> None:
        self._save(trainer, module, True)

    def _save(self, trainer: Trainer, module: FineTuneModule, due: bool) -> None:
        step = trainer.global_step
        due = due and step != self.saved
        if not due and not self.improved:
            return
        self.divergence.check(trainer)
        checkpoint, failure = self._collect(trainer, module), None
        if trainer.is_global_zero:
            try:
                if self.improved:  # first: after a crash between the two, this step is made again
                    write_checkpoint(checkpoint, self.folder.best)
                if due:
                    write_checkpoint(checkpoint, self.folder.checkpoint_at(step))
                    self.folder.prune(step, self.config.keep)
            except InputError as error:
                failure = str(error)
        if failure := trainer.strategy.broadcast(failure):
            raise InputError(failure)
        self.saved, self.improved = step if due else self.saved, False

    def _collect(self, trainer: Trainer, module: FineTuneModule) -> Checkpoint:
        """All ranks gather one tensor at a time, and rank zero keeps it in host memory."""

        def kept(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.cpu() if trainer.is_global_zero else torch.empty(0)
            is_view = tensor.untyped_storage().nbytes() > tensor.nbytes  # torch would save all that it is a view of
            return tensor.clone() if is_view else tensor

        named = module.network.state_dict(keep_vars=True)
        weights = {weight: kept(module.shards.weight(weight)) for weight in dict.fromkeys(named.values())}  # tied: once
        trained = [(name, weight) for name, weight in module.network.named_parameters() if weight.requires_grad]
        moments = ((name, module.shards.moments(weight)) for name, weight in trained)
        return {
            "pathmlm": self.description,
            "global_step": trainer.global_step,
            "state_dict": {name: weights[weight] for name, weight in named.items()},
            "optimizer": {name: {k: kept(v) for k, v in values.items()} for name, values in moments if values},
            "loss_scale": module.shards.loss_scale(),
            "position": self.position,
            "best": self.best,
            "callbacks": {c.state_key: state for c in trainer.callbacks if (state := c.state_dict())},  # type: ignore[attr-defined]
        }

    def _best_so_far(self) -> float:
        try:
            return read_checkpoint(self.folder.best)["best"] if self.folder.best.exists() else -torch.inf
        except DamagedCheckpoint as error:
            log.warning("%s The next validation replaces it.", error)
            return -torch.inf
