"""A training run that is ready to start, and running it to a model folder."""

import json
import logging
import os
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from pathmlm.data.schema.rows import as_json_lines
from pathmlm.errors import InputError, NotFinite
from pathmlm.files import write_text
from pathmlm.model.io.checkpoint import read_checkpoint
from pathmlm.model.runtime.memory import out_of_memory_advice
from pathmlm.training.callbacks.checkpointing import Checkpointing
from pathmlm.training.callbacks.divergence import Divergence
from pathmlm.training.callbacks.loggers import MetricsFile, ResumedTensorBoard
from pathmlm.training.callbacks.reporting import Reporting
from pathmlm.training.checkpoints.best import exported_best, validates_alike
from pathmlm.training.checkpoints.branching import branch_notes
from pathmlm.training.checkpoints.export import export
from pathmlm.training.datamodule import StageData
from pathmlm.training.distributed.watchdog import Watchdog
from pathmlm.training.run.advice import after_a_crash, after_divergence
from pathmlm.training.run.machine import matmul_precision
from pathmlm.training.run.prepare import PreparedRun

log = logging.getLogger(__name__)

STOPPED = 75
"""The exit status after a signal: EX_TEMPFAIL, try again."""
STOP_FILE = "PATHMLM_STOP_FILE"
"""This variable names a file to create in that case, since a launcher reports only one of the ranks' statuses."""


class Run(PreparedRun):
    def train(self) -> Path | None:
        """Start, resume or continue, and return the model folder on rank zero."""
        folder, is_first = self.folder, self.trainer.is_global_zero
        if folder.has_final_model() and not self._is_longer():
            return self._finished() if is_first else None
        with folder.claimed() if is_first else nullcontext():
            if is_first:
                self._write_folder()
            try:
                if self._has_steps_left() and not self.fit():
                    self._stop()
                if is_first:
                    self._export()
            except NotFinite as error:
                step = self.trainer.global_step if error.step is None else error.step
                advice = after_divergence(folder, self.config, step, self.trainer.precision)
                raise InputError(f"{error.finding} {advice}") from error
        return folder.model if is_first else None

    def fit(self) -> bool:
        """Run the training loop. Returns false if a signal has stopped it."""
        trainer, checkpointing = self.trainer, self._add_callbacks()
        for note in (*self.stage.notes(), *self.plan()):
            log.info("%s", note)
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):
                logger.rewind(self.first_step, expected=bool(self.start and self.start.is_own))
            elif isinstance(logger, ResumedTensorBoard):
                logger.rewind(self.first_step)
        self.schedule.apply(trainer)
        if self.stage.splits.validation is None:
            trainer.limit_val_batches = 0

        def advice() -> str:
            checkpointing.wait()
            return after_a_crash(self.folder)

        watchdog = Watchdog(trainer, advice, checkpointing.has_stalled)
        data, self.start = self._data(watchdog), None  # which frees the checkpoint's file
        with watchdog, self.on_device(), closing(checkpointing), closing(data):
            trainer.fit(self.module, datamodule=data)
        if reason := checkpointing.stopped_early:
            log.warning("Stopped early, at step %d of %d. %s", trainer.global_step, self.schedule.steps, reason)
        return not checkpointing.interrupted

    def on_device(self) -> AbstractContextManager[object]:
        """The run's matrix products, and what to advise if its memory runs out."""
        size = self.schedule.micro_size
        advice = f"Set data.micro_batch_size below {size}" if size > 1 else "Lower data.max_length"
        stack = ExitStack()
        stack.enter_context(out_of_memory_advice(f"{advice}, or set model.activation_checkpointing to true."))
        stack.enter_context(matmul_precision(self.machine.tf32 and self.trainer.strategy.root_device.type == "cuda"))
        return stack

    def plan(self, precision: str | None = None) -> list[str]:
        schedule, size, layout = self.schedule, self.stage.epoch_size, self.module.network.layout
        plan = (
            f"{f'Resuming at step {self.first_step}' if self.start else 'Training'} on "
            f"{'a stream' if size is None else f'{size} {self.stage.unit}'}: {schedule.steps} steps of "
            f"{self.config.data.global_batch_size} ({schedule.devices} devices × {schedule.accumulation} passes "
            f"× {schedule.micro_size}), {layout.attention} attention, {precision or self.trainer.precision}."
        )
        if not self.start:
            return [plan]
        origin = [] if self.start.is_own else branch_notes(self.branch)
        return [*origin, plan, *self.module.learning_rate.notes(self.first_step, schedule.steps)]

    def _add_callbacks(self) -> Checkpointing:
        config, rate, best = self.config, self.module.learning_rate, self.stage.best_metric
        facts: dict[str, object] = {
            "settings": self.settings,
            "defaults": self.defaults,
            "recipe": self.recipe,
            "lora": config.model.lora,
        }
        lengths = {"schedule_start": rate.start, "schedule_steps": rate.end, "max_steps": self.schedule.steps}
        origin = {"machine": asdict(self.machine), "branch": asdict(self.branch)}
        facts |= {**lengths, **origin, "whole_conversations": not self.stage.corpora.holdout.by_turn}
        start, divergence = self.start.checkpoint if self.start else None, Divergence()
        is_changed_branch = self.start and not self.start.is_own and self.branch.changes
        if start and (is_changed_branch or not validates_alike(start["pathmlm"]["settings"], self.settings)):
            start = start | {"callbacks": {}}  # such as early stopping's best value, which no longer compares
        saving, timeout = replace(config.checkpoint, best=best), self.options["timeout_minutes"]
        checkpointing = Checkpointing(self.folder, saving, facts, start, divergence, timeout)
        shown = self.settings | {f"trainer.{name}": self.options[name] for name in ("strategy", "max_epochs")}
        shown |= {"trainer.max_steps": self.schedule.steps, "trainer.precision": self.trainer.precision}
        reporting = Reporting(divergence, self.shows_progress, shown, best)
        self.trainer.callbacks = [divergence, reporting, *self.trainer.callbacks, self.evaluation, checkpointing]  # type: ignore[attr-defined]
        return checkpointing

    def _data(self, watchdog: Watchdog) -> StageData:
        data = StageData()
        data.stage, data.micro_size, data.before_setup = self.stage, self.schedule.micro_size, watchdog.start
        data.used = self.branch.used_by(self.first_step, self.config.data.global_batch_size)
        data.positions = self.start.positions(self.branch) if self.start else []
        return data

    def _is_longer(self) -> bool:
        """Whether `max_steps` exceeds the checkpoint's."""
        return self.start is not None and self.schedule.steps > self.start.checkpoint["pathmlm"]["max_steps"]

    def _has_steps_left(self) -> bool:
        stopped = self.start and self.start.is_own and self.start.checkpoint.get("stopped_early")
        return self.first_step < self.schedule.steps and (not stopped or self._is_longer())

    def _write_folder(self) -> None:
        folder = self.folder
        if folder.progress() != self.progress:
            raise InputError(f"another process has just trained in {folder.path}. Run the command again.")
        if folder.model.exists():
            log.info("Continuing a finished run. %s stays until the new model is whole.", folder.model)
            write_text(folder.continuing, "")
        write_text(folder.config, self.recipe)
        if self.branch.checkpoint:
            write_text(folder.path / "branch.json", json.dumps(asdict(self.branch), indent=2) + "\n")
        if self.stage.splits.held_out:
            write_text(folder.path / "holdout.jsonl", as_json_lines(self.stage.splits.held_out))

    def _stop(self) -> None:
        log.warning("Stopped and saved at step %d. The same command resumes.", self.trainer.global_step)
        if self.trainer.is_global_zero and (name := os.environ.get(STOP_FILE)):
            write_text(Path(name), "")
        # Lightning kills all ranks when one that it started fails.
        raise SystemExit(STOPPED if self.trainer.is_global_zero else 0)

    def _export(self) -> None:
        config, last = self.config.checkpoint, self.folder.checkpoint_at(self.trainer.global_step)
        if config.export == "last":
            chosen = [(self.start.path, self.start.checkpoint) if self.start else (last, read_checkpoint(last))]
        else:
            chosen = exported_best(self.folder, replace(config, best=self.stage.best_metric))
        export(chosen, self.folder.model)
        self.folder.continuing.unlink(missing_ok=True)

    def _finished(self) -> Path:
        """The same command on a finished run has nothing to do."""
        if self.start is None or not self.start.is_own:
            raise InputError(f"{self.folder.path} holds a finished run with no checkpoints. Choose another --run_dir.")
        if (saved := self.folder.checkpoint_config().export) != self.config.checkpoint.export:
            raise InputError(
                f"{self.folder.path} has finished, with checkpoint.export `{saved}`. For another model, give its "
                "checkpoints to `pathmlm export`."
            )
        log.info("%s has already finished.", self.folder.path)
        return self.folder.model
