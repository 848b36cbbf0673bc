"""One training run, from settings to a model folder."""

import logging
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pathmlm.data.rows import as_json_lines
from pathmlm.errors import InputError, refuse
from pathmlm.files import write_text
from pathmlm.model import lora
from pathmlm.model.io.checkpoint import describe, network_of, newest_checkpoint, read_checkpoint
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.randomness import seed_at
from pathmlm.training import preparation
from pathmlm.training.callbacks.checkpointing import Saving
from pathmlm.training.callbacks.evaluation import Evaluating
from pathmlm.training.config import TrainConfig, flatten
from pathmlm.training.datamodule import Batching, MaskedData
from pathmlm.training.distributed.strategies import follow_launcher
from pathmlm.training.dry_run import preview
from pathmlm.training.folder import RunFolder, check_same_run, export
from pathmlm.training.splits import Splits
from pathmlm.training.stages.finetune import FineTuning
from pathmlm.training.stages.path import PathOptimisation
from pathmlm.training.trainer import build_trainer, set_accumulation, set_length, trainer_problems

log = logging.getLogger(__name__)

STOPPED = 75
"""The exit status after a signal: EX_TEMPFAIL, try again."""


class Run:
    """Making one checks everything and writes nothing into its folder.

    `options` are the `trainer.*` settings; `recipe` is all settings as YAML.
    """

    def __init__(self, config: TrainConfig, options: dict[str, Any], recipe: str) -> None:
        refuse([*config.problems(), *trainer_problems(options, config.data)])
        self.config, self.recipe, self.folder = config, recipe, RunFolder(Path(config.run_dir))
        self.trainer = trainer = build_trainer(options, self.folder)
        follow_launcher(trainer)
        if not trainer.is_global_zero:
            logging.getLogger("pathmlm").setLevel(logging.ERROR)
        elif self.folder.checkpoints.exists() and not config.dry_run:
            with self.folder.claimed():  # only to find out now, and not after tokenising
                pass
        micro_size = set_accumulation(trainer, config.data)
        self.splits = Splits(config)
        kind = preparation.layout_kind(self.splits.corpus.kind, config)
        self.settings = flatten(asdict(config)) | {
            "trainer.gradient_clip_val": options["gradient_clip_val"],
            "the training data's hash": self.splits.fingerprint,
        }
        self.reference = preparation.load_reference(config, kind) if config.stage == "path" else None
        if self.reference:
            self.settings["the starting model's hash"] = fingerprint(self.reference)
        self.progress = self.folder.progress()
        self.checkpoint = self._starting_checkpoint()
        self.step = self.checkpoint["global_step"] if self.checkpoint else 0
        self.evaluating = Evaluating(config)

        torch.manual_seed(seed_at("heads", config.seed))
        network = (
            network_of(self.checkpoint, merge=False) if self.checkpoint else preparation.starting_network(config.model)
        )
        preparation.set_layout(network, kind, config.model)
        self.module = self._module(network)
        self.batching = Batching(config, network.layout, micro_size)
        self.splits.tokenise(network.layout)
        self.evaluating.take_sources(self.splits.validation, network.layout)
        preparation.set_heads(network, self.splits.train, config)
        set_length(trainer, options, self.splits.epoch_size(), config.data.global_batch_size)
        if self.step > trainer.max_steps:
            raise InputError(f"the checkpoint is at step {self.step}, past this run's end. Raise trainer.max_steps.")
        first_length = self.checkpoint["pathmlm"]["schedule_steps"] if self.checkpoint else trainer.max_steps
        self.module.schedule_steps = config.optimizer.schedule_steps or first_length

    def train(self) -> Path | None:
        """Start or resume, and return the model folder on rank zero."""
        trainer, folder = self.trainer, self.folder
        if self.config.dry_run:
            preview(self.module, self.batching, self.splits, trainer, self.plan())
            return None
        if folder.model.exists():
            return self._finished() if trainer.is_global_zero else None
        with folder.claimed() if trainer.is_global_zero else nullcontext():
            if trainer.is_global_zero:
                if folder.progress() != self.progress:
                    raise InputError(f"another process has just trained in {folder.path}. Run the command again.")
                write_text(folder.config, self.recipe)
                if self.splits.held_out:
                    write_text(folder.path / "holdout.jsonl", as_json_lines(self.splits.held_out))
            if self.step < trainer.max_steps and not self._fit():
                log.warning("Stopped and saved at step %d. The same command resumes.", trainer.global_step)
                # Lightning kills all ranks when one that it started fails.
                raise SystemExit(STOPPED if trainer.is_global_zero else 0)
            if not trainer.is_global_zero:
                return None
            export(self.checkpoint or read_checkpoint(folder.checkpoint_at(trainer.global_step)), folder.model)
        return folder.model

    def plan(self) -> str:
        trainer, size = self.trainer, self.splits.epoch_size()
        packed = self.config.data.pack and self.splits.corpus.kind == "text"
        data = "a stream" if size is None else f"{size} {'packed sequences' if packed else 'examples'}"
        return (
            f"{f'Resuming at step {self.step}' if self.step else 'Training'} on {data}: {trainer.max_steps} steps of "
            f"{self.config.data.global_batch_size} ({trainer.world_size} devices × {trainer.accumulate_grad_batches} "
            f"passes × {self.batching.micro_size}), {self.batching.layout.attention} attention, {trainer.precision}."
        )

    def _starting_checkpoint(self) -> dict[str, Any] | None:
        start = newest_checkpoint(self.folder.checkpoints)
        if not start and self.config.resume:
            start = Path(self.config.resume), read_checkpoint(Path(self.config.resume))
        if not start:
            return None
        check_same_run(start[0], start[1]["pathmlm"]["settings"], self.settings)
        return start[1]

    def _module(self, network: Network) -> FineTuning:
        if self.config.model.lora and not self.checkpoint:
            lora.add_adapters(network.backbone, **self.config.model.lora)
        preparation.set_training_options(network, self.config.model)
        if self.reference:
            return PathOptimisation(network, self.config, self.reference)
        return FineTuning(network, self.config)

    def _fit(self) -> bool:
        """Whether it ran to the end."""
        trainer, config = self.trainer, self.config
        log.info("%s", self.plan())
        facts: dict[str, Any] = {"settings": self.settings, "recipe": self.recipe, "lora": config.model.lora}
        facts |= {"schedule_steps": self.module.schedule_steps, "max_steps": trainer.max_steps}
        saving = Saving(self.folder, config, describe(self.module.network, **facts), self.checkpoint)
        trainer.callbacks += [self.evaluating, saving]  # type: ignore[attr-defined]
        if self.splits.validation is None:
            trainer.limit_val_batches = 0
        start = self.checkpoint and {name: self.checkpoint[name] for name in ("global_step", "position")}

        def items() -> Any:
            teaching = (self.reference.to(trainer.strategy.root_device), trainer) if self.reference else None
            return self.splits.items(start, teaching)

        self.checkpoint = None  # frees its file
        trainer.fit(self.module, datamodule=MaskedData(self.batching, items, self.splits.validation))
        return not saving.interrupted

    def _finished(self) -> Path:
        """The same command on a finished run has nothing to do. Any other would overwrite it."""
        if self.checkpoint is None or self.checkpoint["pathmlm"]["max_steps"] != self.trainer.max_steps:
            raise InputError(
                f"{self.folder.path} holds a finished run, which is never overwritten. Choose another --run_dir; to "
                "train it for more steps there, add --resume with its last checkpoint."
            )
        log.info("%s has already finished.", self.folder.path)
        return self.folder.model
