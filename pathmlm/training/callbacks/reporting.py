"""What a run reports: its metrics to the loggers, and the progress bar."""

import sys
from collections.abc import Mapping

import torch
from lightning import Callback, Trainer
from torch import Tensor
from tqdm import tqdm

from pathmlm.data.collate import Batch
from pathmlm.training.callbacks.divergence import Divergence, check_validation
from pathmlm.training.callbacks.loggers import ResumedTensorBoard
from pathmlm.training.callbacks.throughput import Throughput
from pathmlm.training.module import StageModule


class Reporting(Callback):
    """Reads the module's metrics at each logged step and each validation. Other steps read nothing from the device."""

    def __init__(self, divergence: Divergence, show_progress: bool, settings: Mapping[str, object], best: str) -> None:
        self.divergence, self.show_progress, self.settings, self.best = divergence, show_progress, settings, best

    def on_train_start(self, trainer: Trainer, module: StageModule) -> None:
        self.step = trainer.global_step
        for logger in trainer.loggers:
            if isinstance(logger, ResumedTensorBoard):
                logger.log_settings(self.settings, self.best if "/" in self.best else f"validation/{self.best}")
            else:
                logger.log_hyperparams(dict(self.settings))
        self.bar = tqdm(
            desc="Training",
            total=trainer.max_steps,
            initial=self.step,
            unit="step",
            disable=not (self.show_progress and trainer.is_global_zero),
            mininterval=0.2 if sys.stderr.isatty() else 30,
        )
        self.throughput = Throughput(trainer.strategy.root_device, trainer.precision)

    def on_train_batch_end(
        self, trainer: Trainer, module: StageModule, outputs: dict[str, Tensor], batch: Batch, batch_idx: int
    ) -> None:
        self.divergence.watch(outputs["loss"], self.step + 1)
        self.throughput.count(batch, module.forward_flops(batch), ends_step=trainer.global_step != self.step)
        if trainer.global_step == self.step:
            return
        self.step, norm = trainer.global_step, module.shards.after_step()
        if trainer.precision != "16-mixed":  # there overflows are routine: the step is skipped and the scale lowered
            self.divergence.watch(norm, self.step)
        if self.step % trainer.log_every_n_steps == 0 or self.step == trainer.max_steps:  # type: ignore[attr-defined]
            self.divergence.check(trainer)
            module.metrics.add("gradient_norm", norm, 1)
            metrics = _under("train", module.metrics.collect(trainer.strategy)) | self.throughput.collect()
            self._log(trainer, metrics)
            shown = f"loss {metrics['train/loss']:.3f}, {metrics['train/tokens_per_second']:.0f} tokens/s"
            self.bar.set_postfix_str(shown, refresh=False)
        module.metrics.clear()
        self.bar.update()

    def on_validation_epoch_end(self, trainer: Trainer, module: StageModule) -> None:
        metrics = module.metrics.collect(trainer.strategy)
        if trainer.sanity_checking:
            return
        check_validation(metrics, self.step)
        self._log(trainer, _under("validation", metrics))
        if not self.bar.disable:
            shown = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            self.bar.write(f"Validation at step {self.step}: {shown}", file=sys.stderr)
        self.throughput.restart()

    def on_train_end(self, trainer: Trainer, module: StageModule) -> None:
        self.bar.close()

    def _log(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in trainer.loggers:
            logger.log_metrics(metrics, self.step)


def _under(part: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{part}/{name}": value for name, value in metrics.items()}
