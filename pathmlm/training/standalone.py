"""The modules for a plain `lightning.Trainer`, which then does the logging and the saving."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
import yaml
from lightning import LightningDataModule
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from pathmlm.data.collate import MicroBatch
from pathmlm.data.readers.in_memory import Rows
from pathmlm.errors import InputError, refuse
from pathmlm.model.io.checkpoint import checkpoint_at, describe, network_of
from pathmlm.model.network import Network
from pathmlm.training.callbacks.evaluation import Evaluation, load_tasks
from pathmlm.training.config.parsing import Config, parse_config
from pathmlm.training.config.train import TrainConfig, flatten
from pathmlm.training.datamodule import micro_batches
from pathmlm.training.metrics import MetricSums
from pathmlm.training.module import StageModule
from pathmlm.training.opening import open_stage
from pathmlm.training.optimizer import plan_learning_rate
from pathmlm.training.run.machine import data_workers
from pathmlm.training.stages.path import PathStage
from pathmlm.training.stages.path_module import PathStageModule
from pathmlm.training.starting_model import masked_lm


class _Standalone(StageModule):
    """`DataModule` completes the network, since its layout and its heads depend on the data."""

    stage_name: Any
    recipe: str
    is_complete: bool
    evaluation: Evaluation | None = None

    def _start(self, config: Config, trained: Network | None) -> tuple[Network, TrainConfig]:
        parsed = parse_config(config)
        if parsed.config.stage not in ("finetune", self.stage_name):
            raise InputError(f"{type(self).__name__} does not train `stage: {parsed.config.stage}`. Use pathmlm.train.")
        recipe = yaml.safe_dump(yaml.safe_load(parsed.recipe) | {"stage": self.stage_name}, sort_keys=False)
        vars(self).update(recipe=recipe, is_complete=trained is not None)
        return trained or masked_lm(parsed.config.model), replace(parsed.config, stage=self.stage_name)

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
        return cls(own if config is None else config, _trained=network_of(checkpoint, merge=False)).to(map_location)  # type: ignore[arg-type, call-arg]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With this, `pathmlm.load` and `pathmlm export` open it."""
        facts = {"settings": flatten(asdict(self.config)), "recipe": self.recipe, "lora": self.config.model.lora}
        checkpoint["pathmlm"] = describe(self.network, **facts)

    def on_train_start(self) -> None:
        steps = self.config.optimizer.schedule_steps or self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise InputError("the schedule needs the run's length. Give max_steps, or set optimizer.schedule_steps.")
        self.learning_rate = plan_learning_rate(self.config.optimizer, int(steps), None)

    def on_train_batch_end(self, outputs: object, batch: MicroBatch, batch_idx: int) -> None:
        trainer = self.trainer
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            if self.global_step % max(1, trainer.log_every_n_steps) == 0 or self.global_step == trainer.max_steps:  # type: ignore[attr-defined]
                self._log("train")
            self.metrics.clear()

    def on_validation_epoch_start(self) -> None:
        self.training_metrics, self.metrics = self.metrics, MetricSums()  # it may come in the middle of a step
        if self.evaluation:
            self.evaluation.on_validation_epoch_start(self.trainer, self)

    def on_validation_epoch_end(self) -> None:
        self._log("validation")
        self.metrics = self.training_metrics

    def _log(self, part: str) -> None:
        for name, value in self.metrics.collect(self.trainer.strategy).items():
            self.log(f"{part}/{name}", value, prog_bar=name == "masked_loss", batch_size=1, sync_dist=True)


class FineTuneModule(_Standalone):
    """Fine-tunes a masked LM. `config` is a recipe's name, a YAML file, or a dict with such a file's keys."""

    stage_name = "finetune"

    def __init__(self, config: Config, *, _trained: Network | None = None) -> None:
        super().__init__(*self._start(config, _trained))


class PathModule(_Standalone, PathStageModule):
    """Optimises a masked LM's paths, as `stage: path` does. `config` is as for `FineTuneModule`."""

    stage_name = "path"

    def __init__(self, config: Config, *, _trained: Network | None = None) -> None:
        PathStageModule.__init__(self, *self._start(config, _trained), reference=None)


class DataModule(LightningDataModule):
    """The `data.*` settings of `config`, for a `FineTuneModule` or a `PathModule`.

    `train` and `validation` take the place of its files: each a `datasets.Dataset` or a list of dicts.
    """

    def __init__(self, config: Config, train: Rows | None = None, validation: Rows | None = None) -> None:
        super().__init__()
        self.data = parse_config(config, train, validation).config.data
        refuse(self.data.problems())

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        assert trainer is not None
        module, strategy, size = trainer.lightning_module, trainer.strategy, self.data.global_batch_size
        if not isinstance(module, _Standalone):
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
        opened = open_stage(config)
        if opened.corpora.hold_questions:
            raise InputError(
                f"{opened.corpora.name} holds multiple-choice questions. Train on them with pathmlm.train."
            )
        network, self.splits = opened.network_and_splits(lambda: module.network, module.is_complete)
        self.stage, module.is_complete = opened.stage, True
        if isinstance(opened.stage, PathStage) and config.path.uses_reference:
            vars(module)["reference"] = opened.stage.reference
        module.evaluation = Evaluation(self.stage, load_tasks(config.evaluation), self.splits.validation, opened.kind)
        collator = self.stage.collator(network, size // parts)
        self.collator = replace(collator, rank=trainer.global_rank, ranks=trainer.world_size)
        if stage == "fit":
            self.targets = self.stage.targets(self.splits, network.layout, trainer)

    def train_dataloader(self) -> object:
        """An epoch is rounded up to whole steps. A stream has none, and begins anew when a trainer resumes."""
        trainer = self.trainer
        assert trainer is not None
        data, size, device = self.data, self.stage.epoch_size(self.splits), trainer.strategy.root_device
        workers = data_workers(device, trainer.num_devices) if data.workers is None else data.workers
        if size is None:
            return micro_batches(self.stage.steps(self.splits, self.targets), self.collator, workers, device)
        count = math.ceil(size / data.global_batch_size)

        def epoch() -> Iterator[MicroBatch]:
            steps = self.stage.steps(self.splits, self.targets, trainer.global_step * data.global_batch_size)
            return micro_batches(islice(steps, count), self.collator, workers, device)

        return _Batches(epoch, count * trainer.accumulate_grad_batches)

    def val_dataloader(self) -> object:
        parts = self.collator.validation_parts(self.splits.validation) if self.splits.validation else []
        return _Batches(lambda: map(self.collator.micro_batch, parts), len(parts))


@dataclass
class _Batches:
    """Not a DataLoader, which Lightning would share out among the ranks once more."""

    make: Callable[[], Iterator[MicroBatch]]
    count: int

    def __iter__(self) -> Iterator[MicroBatch]:
        yield from self.make()

    def __len__(self) -> int:
        return self.count
