"""What a run reports: metrics.csv, the other loggers and the progress bar."""

import csv
import io
import math
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from tqdm import tqdm

from pathmlm.errors import InputError
from pathmlm.files import write_text
from pathmlm.training.config import flatten


class MetricsFile(Logger):
    """metrics.csv. Lightning's CSVLogger deletes an existing file; this one keeps the rows up to the resumed step."""

    name = "pathmlm"
    version = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.columns = ["step"]

    @rank_zero_only
    def rewind(self, step: int) -> None:
        """Drop the rows after `step`: they are about to be made again."""
        self._rewrite([row for row in self._rows() if int(row["step"]) <= step])

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step, **{name: f"{value:.7g}" for name, value in metrics.items()}}
        if not row.keys() <= set(self.columns):
            self._rewrite([*self._rows(), row])
            return
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def _rows(self) -> list[dict[str, Any]]:
        text = self.path.read_text(encoding="utf-8") if self.path.exists() else ""
        return list(csv.DictReader(text.split("\n")[:-1]))  # a last line with no end was cut by a crash

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self.columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())


class ResumedTensorBoard(TensorBoardLogger):
    def rewind(self, step: int) -> None:
        """Hide the events after `step`. To be called before anything is logged."""
        self._kwargs["purge_step"] = step + 1


class Reporting(Callback):
    """Collects the module's tally after each optimiser step and each validation, logs it and shows it."""

    def __init__(self, show_progress: bool) -> None:
        self.show_progress = show_progress

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.step, self.clock = trainer.global_step, time.perf_counter()
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile | ResumedTensorBoard):
                logger.rewind(self.step)
            else:
                logger.log_hyperparams(flatten(asdict(pl_module.config)))
        self.bar = tqdm(
            desc="Training",
            total=trainer.max_steps,
            initial=self.step,
            unit="step",
            disable=not (self.show_progress and trainer.is_global_zero),
            mininterval=0.2 if sys.stderr.isatty() else 30,
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.global_step == self.step:
            return
        pl_module.tally.add("gradient_norm", pl_module.shards.after_step(), 1)
        metrics, now = pl_module.tally.collect(trainer.strategy), time.perf_counter()
        metrics["tokens_per_second"] = batch.totals.tokens / (now - self.clock)
        self.step, self.clock = trainer.global_step, now
        # Under fp16, overflowing gradients are routine: the step is skipped and the loss scale lowered.
        watched = ["loss"] if trainer.precision == "16-mixed" else ["loss", "gradient_norm"]
        if not all(math.isfinite(metrics[name]) for name in watched):
            raise InputError(
                f"the loss or its gradient is not finite at step {self.step}; no checkpoint holds that step. "
                "Lower optimizer.learning_rate, or set trainer.precision to 32-true."
            )
        self.bar.set_postfix_str(f"loss {metrics['loss']:.3f}, {metrics['tokens_per_second']:.0f} tokens/s", False)
        self.bar.update()
        if self.step % trainer.log_every_n_steps == 0 or self.step == trainer.max_steps:  # type: ignore[attr-defined]
            self._log(trainer, "train", metrics)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        metrics = pl_module.tally.collect(trainer.strategy)
        if trainer.sanity_checking:
            return
        self._log(trainer, "validation", metrics)
        if not self.bar.disable:
            shown = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            self.bar.write(f"Validation at step {self.step}: {shown}", file=sys.stderr)
        self.clock = time.perf_counter()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar.close()

    def _log(self, trainer: Trainer, part: str, metrics: dict[str, float]) -> None:
        named = {f"{part}/{name}": value for name, value in metrics.items()}
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in named.items()})
        for logger in trainer.loggers:
            logger.log_metrics(named, self.step)
