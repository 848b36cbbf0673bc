"""Stopping a run whose loss is no longer finite."""

from collections.abc import Mapping

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from pathmlm.errors import NotFinite

NEVER = 2**62


class Divergence(Callback):
    """Notes the first bad step on the device. The host looks when it logs, validates or saves, and no sooner."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.first_bad = torch.full((), NEVER, device=trainer.strategy.root_device)

    def watch(self, value: Tensor | float, step: int) -> None:
        if not isinstance(value, Tensor):
            value = torch.full((), value, device=self.first_bad.device)
        finite = value.isfinite().all().to(self.first_bad.device)
        self.first_bad = self.first_bad.where(finite, self.first_bad.clamp(max=step))

    def check(self, trainer: Trainer) -> None:
        """All ranks must call this."""
        first_bad = self.first_bad.clone()
        if trainer.world_size > 1:
            torch.distributed.all_reduce(first_bad, torch.distributed.ReduceOp.MIN)
        if (step := int(first_bad)) != NEVER:
            found = f"the loss or its gradient is not finite at step {step}; no checkpoint holds that step."
            raise NotFinite(found, step - 1)  # that step's loss comes from the weights of the one before

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.check(trainer)


def check_validation(metrics: Mapping[str, float], step: int) -> None:
    """Weights can be finite, and so large that nothing they predict is."""
    if bad := [name for name, value in metrics.items() if name.endswith("_loss") and not abs(value) < torch.inf]:
        raise NotFinite(f"validation/{bad[0]} is not finite at step {step}; no checkpoint holds that step.", step)
