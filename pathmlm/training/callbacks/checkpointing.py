"""Checkpoints: written at intervals, at a new best, at the end and on a signal, and restored at the start."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import torch
from lightning import Callback, Trainer

from pathmlm.data.collate import Batch
from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import Checkpoint, describe, write_checkpoint
from pathmlm.training.callbacks.divergence import Divergence
from pathmlm.training.checkpoints.best import Scores, ranked, resumed_best, write_among_best
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.train import CheckpointConfig
from pathmlm.training.distributed.signals import Hosts, StopSignals
from pathmlm.training.distributed.timeouts import set_timeout
from pathmlm.training.module import StageModule

log = logging.getLogger(__name__)


class Checkpointing(Callback):
    """Saves a step once it is wholly done, its validation included. On a signal, saves at the step's end and stops.

    Lightning's own checkpoints would tie a run to its strategy, its devices and its batch layout.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: CheckpointConfig,
        facts: dict[str, Any],
        start: Checkpoint | None,
        divergence: Divergence,
        timeout_minutes: float,
    ) -> None:
        self.folder, self.config, self.facts, self.start = folder, config, facts, start
        self.divergence, self.timeout_minutes = divergence, timeout_minutes
        self.saved = self.seen = start["global_step"] if start else 0
        self.position: object = None
        self.last_batch = math.inf
        self.improved = self.overdue = False
        self.interrupted = False
        """Whether all ranks have agreed to stop for a signal."""
        self.stopped_early = ""
        """Why a callback has ended the run, if one has."""
        self.signals: StopSignals | None = None
        self.writer = ThreadPoolExecutor(1, "checkpoint")
        self.writing: Future[None] | None = None

    def setup(self, trainer: Trainer, module: StageModule, stage: str) -> None:
        loop = trainer.fit_loop.epoch_loop
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = self.saved
        # Lightning times validation by this count of micro-batches, which depends on the hardware.
        loop.batch_progress.total.ready = self.saved * trainer.accumulate_grad_batches
        kept = resumed_best(self.folder, self.facts["settings"]) if trainer.is_global_zero else {}
        self.best: Scores = trainer.strategy.broadcast(kept)
        self.best_written = self.best

    def on_train_start(self, trainer: Trainer, module: StageModule) -> None:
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
        self.description = describe(module.network, **self.facts) if trainer.is_global_zero else {}
        self.signals, self.hosts, self.clock = StopSignals(trainer), Hosts(trainer), time.monotonic()
        if trainer.world_size > 1:
            set_timeout(self.timeout_minutes)

    def on_train_batch_start(self, trainer: Trainer, module: StageModule, batch: Batch, batch_idx: int) -> None:
        self.last_batch = time.monotonic()
        self._save(trainer, module, self.overdue or trainer.global_step % self.config.every_steps == 0)

    def on_train_batch_end(
        self, trainer: Trainer, module: StageModule, outputs: object, batch: Batch, batch_idx: int
    ) -> None:
        if trainer.global_step == self.seen:
            return
        positions = list(map(asdict, batch.after))
        self.seen, self.position = trainer.global_step, positions[0] if len(positions) == 1 else positions or None
        if trainer.global_step == trainer.max_steps:
            trainer.val_check_batch = 1  # the last step is always validated
            return
        self.interrupted, self.overdue, failed = self.hosts.any(
            bool(self.signals and self.signals.received),
            time.monotonic() - self.clock > 60 * (self.config.every_minutes or math.inf),
            bool(self.writing and self.writing.done() and self.writing.exception()),
        )
        if failed:
            self._finish_writing(trainer)
        if self.interrupted:
            trainer.should_stop = True
            if trainer.global_step * trainer.accumulate_grad_batches % (trainer.val_check_batch or 1):
                trainer.limit_val_batches = 0  # Lightning would add a validation that an unbroken run lacks

    def on_validation_end(self, trainer: Trainer, module: StageModule) -> None:
        if not trainer.sanity_checking and not self._rank_step(trainer):
            log.warning("checkpoint.best names %s, which has not been logged. No best is kept.", self.config.best)

    def on_train_end(self, trainer: Trainer, module: StageModule) -> None:
        stoppers = [c for c in trainer.callbacks if getattr(c, "stopping_reason_message", None)]  # type: ignore[attr-defined]
        if trainer.global_step < trainer.max_steps and not self.interrupted:
            self.stopped_early = stoppers[0].stopping_reason_message if stoppers else "A callback asked to stop."
        self._save(trainer, module, True)
        self._finish_writing(trainer)

    def close(self) -> None:
        self.writer.shutdown()
        if self.signals:
            self.signals.close()

    def has_stalled(self) -> bool:
        """Whether no batch has begun for about as long as a rank may wait for the others."""
        return time.monotonic() - self.last_batch > 0.9 * 60 * self.timeout_minutes

    def wait(self) -> None:
        """Wait until nothing is being written."""
        wait([self.writing] if self.writing else [])

    def _rank_step(self, trainer: Trainer) -> bool:
        """Enter this step among the best, if it is one. False if the metric has no value."""
        name, step, logged = self.config.best, trainer.global_step, trainer.callback_metrics
        value = logged.get(f"validation/{name}", logged.get(name))
        if (score := trainer.strategy.broadcast(None if value is None else float(value))) is None:
            return False
        lowest = (
            name.endswith(("loss", "perplexity", "repeating"))
            if self.config.mode == "auto"
            else self.config.mode == "min"
        )
        score = -score if lowest else score
        if score > self.best.get(step, -math.inf):  # a step that is made again after a crash may be there already
            scores = self.best | {step: score}
            if step in (kept := ranked(scores)[: self.config.keep_best]):
                self.best, self.improved = {one: scores[one] for one in kept}, True
        return True

    def _save(self, trainer: Trainer, module: StageModule, due: bool) -> None:
        step = trainer.global_step
        due = due and step != self.saved
        if due and not trainer.enable_validation and not self.interrupted:
            self._rank_step(trainer)
        if not due and not self.improved:
            return
        self.divergence.check(trainer)
        self._finish_writing(trainer)
        checkpoint = self._collect(trainer, module)
        if trainer.is_global_zero:
            self.writing = self.writer.submit(self._write, checkpoint, due, self.best_written, self.best)
        if not self.config.background:
            self._finish_writing(trainer)
        self.improved, self.best_written = False, self.best
        if due:
            self.saved, self.overdue, self.clock = step, False, time.monotonic()

    def _write(self, checkpoint: Checkpoint, due: bool, before: Scores, after: Scores) -> None:
        if after != before:  # first: after a crash between the two, this step is made again
            write_among_best(checkpoint, self.folder, before, after)
        if due:
            write_checkpoint(checkpoint, self.folder.checkpoint_at(checkpoint["global_step"]))
            self.folder.prune(checkpoint["global_step"], self.config.keep)

    def _finish_writing(self, trainer: Trainer) -> None:
        """Wait for the last write. All ranks must call this, and all stop if it has failed."""
        failure = None
        try:
            if self.writing:
                self.writing.result()
        except (InputError, OSError) as error:
            failure = str(error)
        if failure := trainer.strategy.broadcast(failure):
            raise InputError(failure)

    def _collect(self, trainer: Trainer, module: StageModule) -> Checkpoint:
        """All ranks gather one tensor at a time, and rank zero keeps it in host memory."""

        def kept(tensor: torch.Tensor) -> torch.Tensor:
            if not trainer.is_global_zero:
                return torch.empty(0)
            is_view = tensor.untyped_storage().nbytes() > tensor.nbytes  # torch would save all that it is a view of
            return tensor.to("cpu", copy=is_view or self.config.background)

        named = module.network.state_dict(keep_vars=True)
        weights = {weight: kept(module.shards.weight(weight)) for weight in dict.fromkeys(named.values())}  # tied: once
        trained = [(name, weight) for name, weight in module.network.named_parameters() if weight.requires_grad]
        moments = ((name, module.shards.moments(weight)) for name, weight in trained)
        callbacks = {c.state_key: state for c in trainer.callbacks if (state := c.state_dict())}  # type: ignore[attr-defined]
        return {
            "pathmlm": self.description,
            "global_step": trainer.global_step,
            "state_dict": {name: weights[weight] for name, weight in named.items()},
            "optimizer": {name: {k: kept(v) for k, v in values.items()} for name, values in moments if values},
            "loss_scale": module.shards.loss_scale(),
            "position": self.position,
            "best": max(self.best.values(), default=-math.inf),
            "callbacks": deepcopy(callbacks),
            "stopped_early": self.stopped_early,
        }
