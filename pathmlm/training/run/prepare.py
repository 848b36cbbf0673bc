"""From arguments to all that a run needs. Every mistake in them is found here, the cheap checks first."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping

from pathmlm.data.readers.shards import fingerprint_of
from pathmlm.errors import InputError, refuse
from pathmlm.model.architectures import overflows_in_fp16
from pathmlm.model.io.checkpoint import network_of
from pathmlm.model.network import Network
from pathmlm.training.callbacks.evaluation import Evaluation, load_tasks
from pathmlm.training.checkpoints.branching import DATA_HASH, VALIDATION_HASH, Branch, find_start
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.parsing import parse, peek
from pathmlm.training.config.train import flatten
from pathmlm.training.config.trainer import trainer_problems
from pathmlm.training.distributed.strategies import follow_launcher, splits_weights
from pathmlm.training.module import StageModule
from pathmlm.training.optimizer import plan_learning_rate
from pathmlm.training.run.holdout import check_held_out
from pathmlm.training.run.machine import machine_settings, micro_batch_limit
from pathmlm.training.run.schedule import Schedule, check_batch_size, plan_schedule
from pathmlm.training.run.trainer import (
    build_trainer,
    lacks_devices,
    listed,
    planned_devices,
    stand_in_trainer,
    uses_cpu,
)
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.registry import STAGES, open_stage

log = logging.getLogger(__name__)

DEFAULT_SAMPLES = 3


class PreparedRun:
    """Making one writes nothing into the run's folder. `arguments` are those of `checked_arguments`."""

    def __init__(self, arguments: list[str], callbacks: Iterable[Callback] = ()) -> None:
        given = peek(arguments)
        self.folder = RunFolder(Path(given.run_dir))
        self.progress, self.start = self.folder.progress(), find_start(self.folder, given.resume)
        checkpoint = self.start.checkpoint if self.start else None
        config, options, self.recipe, self.defaults = parse(arguments, checkpoint and checkpoint["pathmlm"])
        self.config, self.options = config, options
        options["callbacks"] = [*listed(options.get("callbacks")), *callbacks]
        refuse([*config.problems(), *STAGES[config.stage](config).problems(), *trainer_problems(options, config.data)])
        self.machine = machine_settings(options, uses_cpu(options), checkpoint)
        devices = self._build_trainer()

        by_turn = checkpoint is not None and not checkpoint["pathmlm"].get("whole_conversations")
        self.stage, hashes = open_stage(config, by_turn)
        _check_monitored(self.stage, self.options["callbacks"])
        self.settings = flatten(asdict(config)) | hashes | {DATA_HASH: self.stage.corpora.fingerprint}
        """What a resumed run is compared by."""
        self.settings["trainer.gradient_clip_val"] = options["gradient_clip_val"]
        self.settings["trainer.limit_val_batches"] = options.get("limit_val_batches")
        validation = self.stage.corpora.validation
        self.settings[VALIDATION_HASH] = fingerprint_of(validation.shards) if validation else ""
        self.branch = self.start.branch(self.settings) if self.start else Branch()
        if (
            checkpoint
            and "machine" not in checkpoint["pathmlm"]
            and next(self.stage.corpora.train[0].rows()).references
        ):
            log.warning("The first release trained this run on `references`. From here on it trains on `target`.")
        tasks = load_tasks(config.evaluation)

        load = partial(network_of, checkpoint, merge=False) if checkpoint else self._first_network
        self.stage.set_up(load, resumed=checkpoint is not None)
        if not checkpoint or (self.start and not self.start.is_own and not self.branch.items_used):
            check_held_out(config, self.stage.splits.held_out)
        samples, self.shows_progress = config.evaluation.samples, options.get("enable_progress_bar") is not False
        samples = DEFAULT_SAMPLES * (not splits_weights(self.trainer)) if samples is None else samples
        self.evaluation = Evaluation(self.stage, tasks, samples, self.shows_progress)
        self.schedule = self._plan_schedule(devices)
        self.module = StageModule(self.stage.network, config)
        self.module.stage, self.stage.decoder = self.stage, self.module.decoder
        self.module.learning_rate = plan_learning_rate(config.optimizer, self.schedule.steps, checkpoint)

    @property
    def first_step(self) -> int:
        return self.start.checkpoint["global_step"] if self.start else 0

    def _first_network(self) -> Network:
        network = self.stage.first_network()
        if self.machine.precision == "16-mixed" and overflows_in_fp16(network.backbone.config):
            raise InputError(
                f"the activations of {self.config.model.name} overflow in fp16. Set trainer.precision to "
                "bf16-mixed or 32-true."
            )
        return network

    def _build_trainer(self) -> int:
        """Make the trainer, and return the run's number of devices."""
        stands_in = self.config.dry_run and lacks_devices(self.options)
        self.trainer = (stand_in_trainer if stands_in else build_trainer)(self.options, self.machine, self.folder)
        devices = planned_devices(self.options) if stands_in else self.trainer.world_size
        follow_launcher(self.trainer)
        if not self.trainer.is_global_zero:
            logging.getLogger("pathmlm").setLevel(logging.ERROR)
        elif self.folder.checkpoints.exists() and not self.config.dry_run:
            with self.folder.claimed():  # only to find out now, and not after tokenising
                pass
        check_batch_size(self.config.data, devices)
        return devices

    def _plan_schedule(self, devices: int) -> Schedule:
        stage, device, recomputes = (
            self.stage,
            self.trainer.strategy.root_device,
            self.config.model.activation_checkpointing,
        )
        limit = self.machine.micro_batch_limit or micro_batch_limit(
            stage.network, device, stage.splits.longest, recomputes
        )
        self.machine = replace(self.machine, micro_batch_limit=limit)
        schedule = plan_schedule(self.options, self.config.data, devices, limit, stage.epoch_size)
        if self.first_step + bool(self.start and not self.start.is_own and self.branch.changes) > schedule.steps:
            raise InputError(
                f"the checkpoint is at step {self.first_step}, and this run ends at {schedule.steps}. "
                "Raise trainer.max_steps."
            )
        return schedule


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
