"""A training run that is ready to start, and running it to a model folder."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from lightning import Callback, Trainer

from pathmlm.data.sampling.sampler import Step
from pathmlm.data.schema.rows import as_json_lines
from pathmlm.errors import InputError, NotFinite
from pathmlm.files import write_text
from pathmlm.model.io.checkpoint import describe, read_checkpoint
from pathmlm.model.runtime.memory import naming_the_cure
from pathmlm.training.callbacks.checkpointing import Checkpointing
from pathmlm.training.callbacks.divergence import Divergence
from pathmlm.training.callbacks.loggers import MetricsFile, ResumedTensorBoard
from pathmlm.training.callbacks.reporting import Reporting
from pathmlm.training.checkpoints.best import best_checkpoints
from pathmlm.training.checkpoints.branching import Branch, Start, branch_notes
from pathmlm.training.checkpoints.export import export
from pathmlm.training.checkpoints.folder import Progress, RunFolder
from pathmlm.training.datamodule import StageData
from pathmlm.training.distributed.watchdog import Watchdog
from pathmlm.training.module import StageModule
from pathmlm.training.run.advice import after_a_crash, after_divergence
from pathmlm.training.run.machine import MachineSettings, data_workers, matmul_precision
from pathmlm.training.run.schedule import Schedule
from pathmlm.training.run.trainer import Options
from pathmlm.training.splits import Splits
from pathmlm.training.stages.base import Stage

log = logging.getLogger(__name__)

STOPPED = 75
"""The exit status after a signal: EX_TEMPFAIL, try again."""
STOP_FILE = "PATHMLM_STOP_FILE"
"""This variable names a file to create in that case, since a launcher reports only one of the ranks' statuses."""


@dataclass
class Run:
    """All that a run needs, checked. `prepare` makes one, and writes nothing into its folder."""

    stage: Stage
    options: Options
    recipe: str
    """All settings as YAML."""
    settings: dict[str, object]
    """What a resumed run is compared by."""
    folder: RunFolder
    progress: Progress
    """The folder's, when `start` was read."""
    start: Start | None
    """`fit` lets go of it, which frees its file."""
    branch: Branch
    machine: MachineSettings
    trainer: Trainer
    schedule: Schedule
    splits: Splits
    module: StageModule
    evaluations: list[Callback]

    @property
    def first_step(self) -> int:
        return self.start.checkpoint["global_step"] if self.start else 0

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
                advice = after_divergence(folder, self.stage.config, step, self.trainer.precision)
                raise InputError(f"{error.finding} {advice}") from error
        return folder.model if is_first else None

    def fit(self) -> bool:
        """False if a signal has stopped it."""
        trainer, checkpointing = self.trainer, self._add_callbacks()
        for note in (*self.stage.notes(self.splits), *self.plan()):
            log.info("%s", note)
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):
                logger.rewind(self.first_step, expected=bool(self.start and self.start.is_own))
            elif isinstance(logger, ResumedTensorBoard):
                logger.rewind(self.first_step)
        self.schedule.apply(trainer)
        if self.splits.validation is None:
            trainer.limit_val_batches = 0

        def advice() -> str:
            checkpointing.wait()
            return after_a_crash(self.folder)

        watchdog = Watchdog(trainer, advice)
        data, self.start = self._data(watchdog), None
        with watchdog, self.on_device(), closing(checkpointing), closing(data):
            trainer.fit(self.module, datamodule=data)
        if reason := checkpointing.stopped_early:
            log.warning("Stopped early, at step %d of %d. %s", trainer.global_step, self.schedule.steps, reason)
        return not checkpointing.interrupted

    def on_device(self) -> AbstractContextManager[object]:
        """The run's matrix products, and the cure if its memory runs out."""
        size = self.schedule.micro_size
        cure = f"Set data.micro_batch_size below {size}" if size > 1 else "Lower data.max_length"
        stack = ExitStack()
        stack.enter_context(naming_the_cure(f"{cure}, or set model.activation_checkpointing to true."))
        stack.enter_context(matmul_precision(self.machine.tf32 and self.trainer.strategy.root_device.type == "cuda"))
        return stack

    def plan(self, precision: str | None = None) -> list[str]:
        schedule, size, layout = self.schedule, self.stage.epoch_size(self.splits), self.module.network.layout
        plan = (
            f"{f'Resuming at step {self.first_step}' if self.start else 'Training'} on "
            f"{'a stream' if size is None else f'{size} {self.stage.unit(layout)}'}: {schedule.steps} steps of "
            f"{self.stage.config.data.global_batch_size} ({schedule.devices} devices × {schedule.accumulation} passes "
            f"× {schedule.micro_size}), {layout.attention} attention, {precision or self.trainer.precision}."
        )
        if not self.start:
            return [plan]
        origin = [] if self.start.is_own else branch_notes(self.branch)
        return [*origin, plan, *self.module.learning_rate.notes(self.first_step, schedule.steps)]

    def _add_callbacks(self) -> Checkpointing:
        config, rate, best = self.stage.config, self.module.learning_rate, self.stage.best_metric
        facts = {"settings": self.settings, "recipe": self.recipe, "lora": config.model.lora}
        lengths = {"schedule_start": rate.start, "schedule_steps": rate.end, "max_steps": self.schedule.steps}
        origin = {"machine": asdict(self.machine), "branch": asdict(self.branch)}
        description, divergence = describe(self.module.network, **facts, **lengths, **origin), Divergence()
        start = self.start.checkpoint if self.start else None
        if start and self.start and not self.start.is_own and self.branch.changes:
            start = start | {"callbacks": {}}  # such as early stopping's patience, which was another run's
        checkpointing = Checkpointing(
            self.folder,
            replace(config.checkpoint, best=best),
            description,
            start,
            divergence,
            self.options["timeout_minutes"],
        )
        shown = self.settings | {f"trainer.{name}": self.options[name] for name in ("strategy", "max_epochs")}
        shown |= {"trainer.max_steps": self.schedule.steps, "trainer.precision": self.trainer.precision}
        reporting = Reporting(divergence, self.options.get("enable_progress_bar") is not False, shown, best)
        self.trainer.callbacks = [divergence, reporting, *self.trainer.callbacks, *self.evaluations, checkpointing]  # type: ignore[attr-defined]
        return checkpointing

    def _data(self, watchdog: Watchdog) -> StageData:
        stage, trainer, data = self.stage, self.trainer, self.stage.config.data
        used = self.branch.used_by(self.first_step, data.global_batch_size)
        positions = self.start.positions(self.branch) if self.start else []

        def steps() -> Iterator[Step]:
            watchdog.start()
            targets = stage.targets(self.splits, self.module.network.layout, trainer)
            return stage.steps(self.splits, targets, used, positions)

        workers = (
            data_workers(trainer.strategy.root_device, trainer.num_devices) if data.workers is None else data.workers
        )
        collator = stage.collator(self.module.network, self.schedule.micro_size)
        return StageData(collator, steps, self.splits.validation, workers)

    def _is_longer(self) -> bool:
        """Than the run that wrote the checkpoint."""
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
        if self.splits.held_out:
            write_text(folder.path / "holdout.jsonl", as_json_lines(self.splits.held_out))

    def _stop(self) -> None:
        log.warning("Stopped and saved at step %d. The same command resumes.", self.trainer.global_step)
        if self.trainer.is_global_zero and (name := os.environ.get(STOP_FILE)):
            write_text(Path(name), "")
        # Lightning kills all ranks when one that it started fails.
        raise SystemExit(STOPPED if self.trainer.is_global_zero else 0)

    def _export(self) -> None:
        config, last = self.stage.config.checkpoint, self.folder.checkpoint_at(self.trainer.global_step)
        if config.export == "last":
            chosen = [(self.start.path, self.start.checkpoint) if self.start else (last, read_checkpoint(last))]
        elif chosen := best_checkpoints(self.folder)[: 1 if config.export == "best" else config.keep_best]:
            steps = ", ".join(str(checkpoint["global_step"]) for _, checkpoint in chosen)
            log.info(
                "Exporting the %s by %s: step %s.",
                "average of the best" if chosen[1:] else "best",
                self.stage.best_metric,
                steps,
            )
        else:
            raise InputError(f"{self.folder.path} has no best checkpoint. Add --checkpoint.export last for the last.")
        export(chosen, self.folder.model)
        self.folder.continuing.unlink(missing_ok=True)

    def _finished(self) -> Path:
        """The same command on a finished run has nothing to do."""
        if self.start is None or not self.start.is_own:
            raise InputError(f"{self.folder.path} holds a finished run with no checkpoints. Choose another --run_dir.")
        saved = self.start.checkpoint["pathmlm"]["settings"].get("checkpoint.export", "last")
        if saved != self.stage.config.checkpoint.export:
            log.warning("checkpoint.export was `%s`. For another model, use `pathmlm export`.", saved)
        log.info("%s has already finished.", self.folder.path)
        return self.folder.model
