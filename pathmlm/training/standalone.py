"""The modules for a plain `lightning.Trainer`, which then does the logging and the saving."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
import yaml
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from pathmlm.data.collate import Batch
from pathmlm.data.readers.in_memory import Rows
from pathmlm.errors import InputError, refuse
from pathmlm.model.io.checkpoint import checkpoint_at, describe, network_of
from pathmlm.model.network import Network
from pathmlm.training.callbacks.evaluation import Evaluation, load_tasks
from pathmlm.training.config.parsing import Config, parse, peek, python_arguments
from pathmlm.training.config.train import flatten
from pathmlm.training.datamodule import SizedBatches, StageData
from pathmlm.training.metrics import MetricSums
from pathmlm.training.module import StageModule
from pathmlm.training.optimizer import plan_learning_rate
from pathmlm.training.stages.registry import open_stage
from pathmlm.training.stages.starting_model import masked_lm


class FineTuneModule(StageModule):
    """Fine-tunes a masked LM. `config` is a recipe's name, a YAML file, or a dict with such a file's keys.

    `DataModule` completes the network, since its layout and its heads depend on the data.
    """

    stage_name = "finetune"
    evaluation: Evaluation

    def __init__(self, config: Config, *, _trained: Network | None = None) -> None:
        if (named := peek(arguments := python_arguments(config)).stage) not in ("finetune", self.stage_name):
            raise InputError(f"{type(self).__name__} does not train `stage: {named}`. Use pathmlm.train.")
        parsed = parse([*arguments, "--stage", self.stage_name])
        super().__init__(_trained or masked_lm(parsed.config.model), parsed.config)
        self.recipe, self.is_complete = parsed.recipe, _trained is not None

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: str | torch.device = "cpu",
        config: Config | None = None,
    ) -> Self:
        """From a checkpoint of a plain trainer or of `pathmlm train`. `config` takes the place of the one it holds."""
        checkpoint = checkpoint_at(Path(checkpoint_path))[1]
        own = yaml.safe_load(checkpoint["pathmlm"]["recipe"]) | {"trainer": {}, "resume": None}
        return cls(own if config is None else config, _trained=network_of(checkpoint, merge=False)).to(map_location)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With this, `pathmlm.load` and `pathmlm export` open it."""
        facts = {"settings": flatten(asdict(self.config)), "recipe": self.recipe, "lora": self.config.model.lora}
        checkpoint["pathmlm"] = describe(self.network, **facts)

    def on_train_start(self) -> None:
        steps = self.config.optimizer.schedule_steps or self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise InputError("the schedule needs the run's length. Give max_steps, or set optimizer.schedule_steps.")
        self.learning_rate = plan_learning_rate(self.config.optimizer, int(steps), None)

    def on_train_batch_end(self, outputs: object, batch: Batch, batch_idx: int) -> None:
        trainer = self.trainer
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            if self.global_step % max(1, trainer.log_every_n_steps) == 0 or self.global_step == trainer.max_steps:  # type: ignore[attr-defined]
                self._log("train")
            self.metrics.clear()

    def on_validation_epoch_start(self) -> None:
        self.training_metrics, self.metrics = self.metrics, MetricSums()  # it may come in the middle of a step
        self.evaluation.on_validation_epoch_start(self.trainer, self)

    def on_validation_epoch_end(self) -> None:
        self._log("validation")
        self.metrics = self.training_metrics

    def _log(self, part: str) -> None:
        for name, value in self.metrics.collect(self.trainer.strategy).items():
            self.log(f"{part}/{name}", value, prog_bar=name == "masked_loss", batch_size=1, sync_dist=True)


class PathModule(FineTuneModule):
    """Trains a masked LM for few steps, as `stage: path` does. `config` is as for `FineTuneModule`."""

    stage_name = "path"


class DataModule(StageData):
    """The `data.*` settings of `config`, for a `FineTuneModule` or a `PathModule`.

    `train` and `validation` take the place of its files: each a `datasets.Dataset` or a list of dicts.
    """

    def __init__(self, config: Config, train: Rows | None = None, validation: Rows | None = None) -> None:
        super().__init__()
        self.data = parse(python_arguments(config, train, validation)).config.data
        refuse(self.data.problems())

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        module, strategy, size = trainer.lightning_module, trainer.strategy, self.data.global_batch_size
        if not isinstance(module, FineTuneModule):
            raise InputError("pathmlm's DataModule serves a FineTuneModule or a PathModule. Give one of them.")
        if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
            raise InputError("a plain trainer may use one device or DDP. For FSDP and ZeRO, use pathmlm.train.")
        parts = trainer.world_size * trainer.accumulate_grad_batches
        if size % parts or self.data.micro_batch_size not in (None, size // parts):
            raise InputError(
                f"data.global_batch_size ({size}) must be data.micro_batch_size times the trainer's devices "
                f"({trainer.world_size}) and accumulate_grad_batches ({trainer.accumulate_grad_batches}). Change one."
            )
        module.config = config = replace(module.config, data=self.data)
        refuse(config.problems())
        self.stage = module.stage = open_stage(config)[0]
        if self.stage.corpora.hold_questions:
            raise InputError(f"{self.stage.corpora.name} holds multiple-choice questions. Use pathmlm.train for them.")
        self.stage.set_up(lambda: module.network, module.is_complete)
        module.evaluation = Evaluation(self.stage, load_tasks(config.evaluation))
        self.micro_size, module.is_complete = size // parts, True
        super().setup(stage)

    def train_dataloader(self) -> Iterable[Batch]:
        """An epoch is rounded up to whole steps. A stream has none, and begins anew when a trainer resumes."""
        trainer, size = self.trainer, self.data.global_batch_size
        if self.stage.epoch_size is None:
            return self.micro_batches(0, None)
        steps = math.ceil(self.stage.epoch_size / size)
        return SizedBatches(
            lambda: self.micro_batches(trainer.global_step * size, steps), steps * trainer.accumulate_grad_batches
        )
