"""From settings to a `Run`. Every mistake in them is found here, the cheap checks first."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import torch

from pathmlm.errors import InputError, refuse
from pathmlm.model.io.checkpoint import Checkpoint, network_of, newest_checkpoint, read_checkpoint
from pathmlm.randomness import seed_at
from pathmlm.training.callbacks.evaluation import Evaluation, load_tasks
from pathmlm.training.config import TrainConfig, flatten
from pathmlm.training.defaults import is_from_first_release, machine_settings, micro_batch_limit
from pathmlm.training.distributed.strategies import follow_launcher
from pathmlm.training.folder import RunFolder, check_same_run
from pathmlm.training.run import Run
from pathmlm.training.schedule import check_batch_size, plan_schedule
from pathmlm.training.splits import open_corpora
from pathmlm.training.stages.registry import STAGES
from pathmlm.training.starting_model import layout_kind, set_up
from pathmlm.training.trainer import Options, build_trainer, trainer_problems, uses_cpu

log = logging.getLogger(__name__)


def prepare(config: TrainConfig, options: Options, recipe: str) -> Run:
    """`options` are the `trainer.*` settings, and `recipe` is all settings as YAML."""
    stage = STAGES[config.stage](config)
    refuse([*config.problems(), *stage.problems(), *trainer_problems(options, config.data)])
    folder = RunFolder(Path(config.run_dir))
    progress, (start_file, start) = folder.progress(), _starting_checkpoint(folder, config.resume)

    machine = machine_settings(options, uses_cpu(options), start)
    trainer = build_trainer(options, machine, folder)
    follow_launcher(trainer)
    if not trainer.is_global_zero:
        logging.getLogger("pathmlm").setLevel(logging.ERROR)
    elif folder.checkpoints.exists() and not config.dry_run:
        with folder.claimed():  # only to find out now, and not after tokenising
            pass
    check_batch_size(config.data, trainer.world_size)

    corpora = open_corpora(config.data)
    kind = layout_kind(corpora.train.kind, config)
    settings = flatten(asdict(config)) | stage.check_start(corpora, kind)
    settings |= {
        "trainer.gradient_clip_val": options["gradient_clip_val"],
        "the training data's hash": corpora.fingerprint,
    }
    if start_file and start:
        # A setting that an earlier release lacked was at its default.
        check_same_run(start_file, flatten(asdict(TrainConfig())) | start["pathmlm"]["settings"], settings)
        if is_from_first_release(start) and next(corpora.train.rows()).references:
            log.warning("The first release trained this run on `references`. From here on it trains on `target`.")
    tasks = load_tasks(config.evaluation)

    torch.manual_seed(seed_at("heads", config.seed))
    network = network_of(start, merge=False) if start else stage.first_network()
    set_up(network, config.model, kind, corpora.train.conversational, resumed=start is not None)
    splits = stage.splits(corpora, network.layout)
    evaluation = Evaluation(stage, tasks, splits.validation, kind)
    stage.fit_to_data(network, splits.train, resumed=start is not None)

    limit = machine.micro_batch_limit or micro_batch_limit(
        network, trainer.strategy.root_device, splits.longest, config.model.activation_checkpointing
    )
    schedule = plan_schedule(options, config.data, trainer.world_size, limit, stage.epoch_size(splits))
    if start and (step := start["global_step"]) > schedule.steps:
        raise InputError(f"the checkpoint is at step {step}, past this run's end. Raise trainer.max_steps.")
    first_length = start["pathmlm"]["schedule_steps"] if start else schedule.steps
    return Run(
        stage=stage,
        recipe=recipe,
        settings=settings,
        folder=folder,
        progress=progress,
        start=start,
        machine=replace(machine, micro_batch_limit=limit),
        trainer=trainer,
        schedule=schedule,
        splits=splits,
        module=stage.module(network, config.optimizer.schedule_steps or first_length),
        evaluation=evaluation,
        show_progress=options.get("enable_progress_bar") is not False,
    )


def _starting_checkpoint(folder: RunFolder, resume: str | None) -> tuple[Path, Checkpoint] | tuple[None, None]:
    """The run's newest, or else the one that it branches from."""
    if newest := newest_checkpoint(folder.checkpoints):
        return newest
    return (Path(resume), read_checkpoint(Path(resume))) if resume else (None, None)
