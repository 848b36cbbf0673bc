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
from pathmlm.model.storage import fingerprint, load_network, save_network
from pathmlm.randomness import seed_at
from pathmlm.training import preparation
from pathmlm.training.checkpoints import describe, network_of, read_checkpoint
from pathmlm.training.config import TrainConfig
from pathmlm.training.datamodule import MaskedData
from pathmlm.training.finetune import FineTuning
from pathmlm.training.folder import RunFolder, check_same_run, flatten
from pathmlm.training.path import Guidance, PathOptimisation
from pathmlm.training.rewards import find_reward
from pathmlm.training.saving import Saving
from pathmlm.training.trainer import build_trainer, set_accumulation, set_length, trainer_problems

log = logging.getLogger(__name__)


def train(config: TrainConfig, options: dict[str, Any], config_text: str) -> Path | None:
    """Start or resume a run, and return its model folder on rank zero.

    `options` are the `trainer.*` settings; `config_text` is stored as the run's config.yaml.
    """
    refuse([*config.problems(), *trainer_problems(options)])
    folder = RunFolder(Path(config.run_dir))
    trainer = build_trainer(options, folder)
    if not trainer.is_global_zero:
        logging.getLogger("pathmlm").setLevel(logging.ERROR)
    micro_size = set_accumulation(trainer, config.data)
    splits = preparation.read_splits(config.data)
    settings = flatten(asdict(config)) | {
        "trainer.gradient_clip_val": options["gradient_clip_val"],
        "the training data's hash": splits.fingerprint(),
    }
    epoch = preparation.epoch_size(splits, config)
    set_length(trainer, options, epoch / config.data.global_batch_size)
    if config.stage == "path":
        reward = find_reward(config.path.reward)
        reference = preparation.load_reference(config, splits.kind)
        settings["the starting model's hash"] = fingerprint(reference)

    start = folder.newest_checkpoint() or (Path(config.resume) if config.resume else None)
    checkpoint = read_checkpoint(start) if start else None
    if start and checkpoint:
        check_same_run(start, checkpoint["pathmlm"]["settings"], settings)
    if folder.model.exists():
        return _finished(folder, checkpoint, trainer.max_steps)
    step = checkpoint["global_step"] if checkpoint else 0
    if step > trainer.max_steps:
        raise InputError(f"{start} is at step {step}, past this run's {trainer.max_steps}. Raise trainer.max_steps.")
    first_length = checkpoint["pathmlm"]["schedule_steps"] if checkpoint else trainer.max_steps
    schedule_steps = config.optimizer.schedule_steps or first_length

    torch.manual_seed(seed_at("heads", config.seed))
    network = network_of(checkpoint) if checkpoint else load_network(config.model.name)
    del checkpoint
    preparation.set_layout(network, splits.kind, config.model)
    examples, validation = preparation.tokenise_splits(splits, network.layout, config.data)
    preparation.set_heads(network, examples, config)
    preparation.set_training_options(network, config.model)
    module = FineTuning(network, config, schedule_steps)
    if config.stage == "path":
        references = map(preparation.references_by_source, (splits.train, splits.validation), (examples, validation))
        module = PathOptimisation(network, config, schedule_steps, Guidance(reference, reward, *references))

    with folder.claimed() if trainer.is_global_zero else nullcontext():
        if trainer.is_global_zero:
            write_text(folder.config, config_text)
            if splits.held_out:
                write_text(folder.path / "holdout.jsonl", as_json_lines(splits.held_out))
        trainer.loggers[0].rewind(step)  # type: ignore[attr-defined]
        log.info(
            "%s %d examples: %d steps of %d (%d devices × %d passes × %d), %s attention, %s.",
            *(f"Resuming at step {step} on" if start else "Training on", epoch, trainer.max_steps),
            *(config.data.global_batch_size, trainer.world_size, trainer.accumulate_grad_batches, micro_size),
            *(network.layout.attention, trainer.precision),
        )
        description = describe(network, settings=settings, schedule_steps=schedule_steps, max_steps=trainer.max_steps)
        saving = Saving(folder, config.checkpoint, description)
        trainer.callbacks.append(saving)  # type: ignore[attr-defined]
        if step < trainer.max_steps:
            if not validation:
                trainer.limit_val_batches = 0
            data = MaskedData(config, network.layout, examples, validation, micro_size)
            trainer.fit(module, datamodule=data, ckpt_path=start, weights_only=True)
        if saving.interrupted:
            log.warning("Stopped and saved at step %d. The same command resumes.", trainer.global_step)
            raise SystemExit(1)
        if not trainer.is_global_zero:
            return None
        save_network(network, folder.model)
    return folder.model


def _finished(folder: RunFolder, checkpoint: dict[str, Any] | None, max_steps: int) -> Path:
    """The same command on a finished run has nothing to do. Any other would overwrite it."""
    if checkpoint is None or checkpoint["pathmlm"]["max_steps"] != max_steps:
        raise InputError(
            f"{folder.path} holds a finished run, which is never overwritten. Choose another --run_dir; to train it "
            "for more steps there, add --resume with its last checkpoint."
        )
    log.info("%s has already finished.", folder.path)
    return folder.model
