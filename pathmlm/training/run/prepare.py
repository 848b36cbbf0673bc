"""From settings to a `Run`. Every mistake in them is found here, the cheap checks first."""

import logging
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping

from pathmlm.errors import InputError, refuse
from pathmlm.model.io.checkpoint import network_of
from pathmlm.training.callbacks.evaluation import Evaluation, load_tasks
from pathmlm.training.callbacks.samples import DEFAULT_SAMPLES, Samples
from pathmlm.training.checkpoints.branching import DATA_HASH, Branch, find_start
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.train import TrainConfig, flatten
from pathmlm.training.distributed.strategies import follow_launcher, splits_weights
from pathmlm.training.opening import open_stage
from pathmlm.training.optimizer import plan_learning_rate
from pathmlm.training.run.machine import is_from_first_release, machine_settings, micro_batch_limit
from pathmlm.training.run.run import Run
from pathmlm.training.run.schedule import check_batch_size, plan_schedule
from pathmlm.training.run.trainer import (
    Options,
    build_trainer,
    lacks_devices,
    planned_devices,
    stand_in_trainer,
    trainer_problems,
    uses_cpu,
)
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.registry import STAGES

log = logging.getLogger(__name__)


def prepare(config: TrainConfig, options: Options, recipe: str) -> Run:
    """`options` are the `trainer.*` settings, and `recipe` is all settings as YAML."""
    refuse([*config.problems(), *STAGES[config.stage](config).problems(), *trainer_problems(options, config.data)])
    folder = RunFolder(Path(config.run_dir))
    progress, start = folder.progress(), find_start(folder, config.resume)
    checkpoint = start.checkpoint if start else None

    machine, stands_in = (
        machine_settings(options, uses_cpu(options), checkpoint),
        config.dry_run and lacks_devices(options),
    )
    trainer = (stand_in_trainer if stands_in else build_trainer)(options, machine, folder)
    devices = planned_devices(options) if stands_in else trainer.world_size
    follow_launcher(trainer)
    if not trainer.is_global_zero:
        logging.getLogger("pathmlm").setLevel(logging.ERROR)
    elif folder.checkpoints.exists() and not config.dry_run:
        with folder.claimed():  # only to find out now, and not after tokenising
            pass
    check_batch_size(config.data, devices)

    opened = open_stage(config)
    stage, corpora, kind, hashes = opened
    _check_monitored(stage, trainer.callbacks)  # type: ignore[attr-defined]
    settings = flatten(asdict(config)) | hashes
    settings |= {"trainer.gradient_clip_val": options["gradient_clip_val"], DATA_HASH: corpora.fingerprint}
    branch = start.branch(settings) if start else Branch()
    if checkpoint and is_from_first_release(checkpoint) and next(corpora.train[0].rows()).references:
        log.warning("The first release trained this run on `references`. From here on it trains on `target`.")
    tasks = load_tasks(config.evaluation)

    load = partial(network_of, checkpoint, merge=False) if checkpoint else stage.first_network
    network, splits = opened.network_and_splits(load, resumed=start is not None)
    callbacks: list[Callback] = [Evaluation(stage, tasks, splits.validation, kind)]
    samples, show_progress = config.evaluation.samples, options.get("enable_progress_bar") is not False
    samples = DEFAULT_SAMPLES * (not splits_weights(trainer)) if samples is None else samples
    if samples and splits.validation and stage.writes:
        callbacks.append(Samples(splits.validation, network.layout, samples, stage.validation_steps, show_progress))

    limit = machine.micro_batch_limit or micro_batch_limit(
        network, trainer.strategy.root_device, splits.longest, config.model.activation_checkpointing
    )
    schedule = plan_schedule(options, config.data, devices, limit, stage.epoch_size(splits))
    if start and (step := start.checkpoint["global_step"]) + bool(not start.is_own and branch.changes) > schedule.steps:
        raise InputError(
            f"the checkpoint is at step {step}, and this run ends at {schedule.steps}. Raise trainer.max_steps."
        )
    module = stage.module(network)
    module.learning_rate = plan_learning_rate(config.optimizer, schedule.steps, checkpoint)
    return Run(
        stage=stage,
        options=options,
        recipe=recipe,
        settings=settings,
        folder=folder,
        progress=progress,
        start=start,
        branch=branch,
        machine=replace(machine, micro_batch_limit=limit),
        trainer=trainer,
        schedule=schedule,
        splits=splits,
        module=module,
        evaluations=callbacks,
    )


def _check_monitored(stage: Stage, callbacks: list[Callback]) -> None:
    """Refuse metrics that will never be logged. Any other callback than Lightning's early stopping may log its own."""
    config = stage.config
    if not all(type(callback) is EarlyStopping for callback in callbacks):
        return
    validates = bool(config.data.validation or config.data.holdout)
    stage.check_logged("checkpoint.best", stage.best_metric)
    uses_best = config.checkpoint.export != "last" or config.checkpoint.keep_best > 1
    if not validates and (callbacks or (uses_best and not stage.best_metric.startswith("train/"))):
        raise InputError(
            "early stopping and the best checkpoints need validation. Set data.validation or data.holdout."
        )
    for monitor in [callback.monitor for callback in callbacks if isinstance(callback, EarlyStopping)]:
        stage.check_logged("metric to monitor", monitor.removeprefix("validation/"))
        if not monitor.startswith(("train/", "validation/")):
            raise InputError(f"early stopping takes a metric's whole name. Monitor validation/{monitor}.")
