"""A training run that is ready to start, and running it to a model folder."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from lightning import Trainer

from pathmlm.data.rows import as_json_lines
from pathmlm.data.sampler import Position, Step
from pathmlm.errors import InputError
from pathmlm.files import write_text
from pathmlm.model.io.checkpoint import Checkpoint, describe, read_checkpoint
from pathmlm.model.memory import naming_the_cure
from pathmlm.training.callbacks.checkpointing import Checkpointing
from pathmlm.training.callbacks.divergence import Divergence
from pathmlm.training.callbacks.evaluation import Evaluation
from pathmlm.training.callbacks.reporting import Reporting
from pathmlm.training.datamodule import DataModule
from pathmlm.training.defaults import MachineSettings, data_workers, matmul_precision
from pathmlm.training.export import export
from pathmlm.training.folder import Progress, RunFolder
from pathmlm.training.schedule import Schedule
from pathmlm.training.splits import Splits
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.finetune_module import FineTuneModule

log = logging.getLogger(__name__)

STOPPED = 75
"""The exit status after a signal: EX_TEMPFAIL, try again."""


@dataclass
class Run:
    """All that a run needs, checked. `prepare` makes one, and writes nothing into its folder."""

    stage: Stage
    recipe: str
    """All settings as YAML."""
    settings: dict[str, object]
    """What a resumed run is compared by."""
    folder: RunFolder
    progress: Progress
    """The folder's, when `start` was read."""
    start: Checkpoint | None
    """The checkpoint to go on from. `fit` lets go of it, which frees its file."""
    machine: MachineSettings
    trainer: Trainer
    schedule: Schedule
    splits: Splits
    module: FineTuneModule
    evaluation: Evaluation
    show_progress: bool

    @property
    def first_step(self) -> int:
        return self.start["global_step"] if self.start else 0

    def train(self) -> Path | None:
        """Start or resume, and return the model folder on rank zero."""
        folder, is_first = self.folder, self.trainer.is_global_zero
        if folder.model.exists():
            return self._finished() if is_first else None
        with folder.claimed() if is_first else nullcontext():
            if is_first:
                self._write_folder()
            if self.first_step < self.schedule.steps and not self.fit():
                log.warning("Stopped and saved at step %d. The same command resumes.", self.trainer.global_step)
                # Lightning kills all ranks when one that it started fails.
                raise SystemExit(STOPPED if is_first else 0)
            if not is_first:
                return None
            export(self.start or read_checkpoint(folder.checkpoint_at(self.trainer.global_step)), folder.model)
        return folder.model

    def fit(self) -> bool:
        """Whether it ran to the end."""
        trainer, config, network = self.trainer, self.stage.config, self.module.network
        for note in (*self.stage.notes(self.splits), self.plan()):
            log.info("%s", note)
        facts = {"settings": self.settings, "recipe": self.recipe, "lora": config.model.lora}
        lengths = {"schedule_steps": self.module.schedule_steps, "max_steps": self.schedule.steps}
        description, divergence = describe(network, **facts, **lengths, machine=asdict(self.machine)), Divergence()
        checkpointing = Checkpointing(
            self.folder, replace(config.checkpoint, best=self.stage.best_metric), description, self.start, divergence
        )
        first, last = [divergence, Reporting(divergence, self.show_progress)], [self.evaluation, checkpointing]
        trainer.callbacks = [*first, *trainer.callbacks, *last]  # type: ignore[attr-defined]
        self.schedule.apply(trainer)
        if self.splits.validation is None:
            trainer.limit_val_batches = 0
        data, self.start = self._data(), None
        with self.on_device(), closing(data):
            trainer.fit(self.module, datamodule=data)
        return not checkpointing.interrupted

    def on_device(self) -> AbstractContextManager[object]:
        """The run's matrix products, and the cure if its memory runs out."""
        size = self.schedule.micro_size
        cure = f"Set data.micro_batch_size below {size}" if size > 1 else "Lower data.max_length"
        stack = ExitStack()
        stack.enter_context(naming_the_cure(f"{cure}, or set model.activation_checkpointing to true."))
        stack.enter_context(matmul_precision(self.machine.tf32 and self.trainer.strategy.root_device.type == "cuda"))
        return stack

    def plan(self) -> str:
        data, size, layout = self.stage.config.data, self.stage.epoch_size(self.splits), self.module.network.layout
        unit = "packed sequences" if data.pack and layout.kind != "pair" else "examples"
        return (
            f"{f'Resuming at step {self.first_step}' if self.start else 'Training'} on "
            f"{'a stream' if size is None else f'{size} {unit}'}: {self.schedule.steps} steps of "
            f"{data.global_batch_size} ({self.trainer.world_size} devices × {self.schedule.accumulation} passes × "
            f"{self.schedule.micro_size}), {layout.attention} attention, {self.trainer.precision}."
        )

    def _data(self) -> DataModule:
        stage, trainer, done = self.stage, self.trainer, self.first_step
        position = Position(**self.start["position"]) if self.start and self.start["position"] else None

        def steps() -> Iterator[Step]:
            return stage.steps(
                self.splits, stage.targets(self.splits, self.module.network.layout, trainer), done, position
            )

        workers = stage.config.data.workers
        workers = data_workers(trainer.strategy.root_device, trainer.num_devices) if workers is None else workers
        collator = stage.collator(self.module.network, self.schedule.micro_size)
        return DataModule(collator, steps, self.splits.validation, workers)

    def _write_folder(self) -> None:
        if self.folder.progress() != self.progress:
            raise InputError(f"another process has just trained in {self.folder.path}. Run the command again.")
        write_text(self.folder.config, self.recipe)
        if self.splits.held_out:
            write_text(self.folder.path / "holdout.jsonl", as_json_lines(self.splits.held_out))

    def _finished(self) -> Path:
        """The same command on a finished run has nothing to do. Any other would overwrite it."""
        if self.start is None or self.start["pathmlm"]["max_steps"] != self.schedule.steps:
            raise InputError(
                f"{self.folder.path} holds a finished run, which is never overwritten. Choose another --run_dir; to "
                "train it for more steps there, add --resume with its last checkpoint."
            )
        log.info("%s has already finished.", self.folder.path)
        return self.folder.model
