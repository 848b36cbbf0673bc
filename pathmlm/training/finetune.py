"""The Lightning module for fine-tuning."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from pathmlm.data.examples import Example
from pathmlm.model.network import Network, read_gold
from pathmlm.objectives.losses import length_loss, masked_loss, planner_weights
from pathmlm.randomness import seed_at
from pathmlm.training.config import OptimizerConfig, TrainConfig
from pathmlm.training.datamodule import MicroBatch
from pathmlm.training.tally import Tally


def schedule(step: int, length: int, config: OptimizerConfig) -> float:
    """The learning rate of step 0, 1, ... as a share of the peak."""
    warmup = round(config.warmup_ratio * length)
    if step < warmup:
        return (step + 1) / warmup
    progress = min(1.0, (step - warmup) / max(1, length - warmup))
    return 1 - (1 - config.final_ratio) * progress


class FineTuning(LightningModule):
    """The masked loss, plus the length loss for pairs."""

    def __init__(self, network: Network, config: TrainConfig, schedule_steps: int) -> None:
        super().__init__()
        self.network = network.train()  # transformers hands models over in eval mode, and Lightning keeps the mode
        self.config, self.schedule_steps = config, schedule_steps
        self.tally = Tally()

    def targets(self, examples: list[Example]) -> list[Example]:
        """What to train on, given the data's own examples. Called once all ranks have started."""
        return examples

    def supervised_loss(self, batch: MicroBatch) -> Tensor:
        """This micro-batch's part of the step's loss: the parts of all micro-batches and ranks add up to it."""
        objective, inputs, counts = self.config.objective, batch.inputs, float(batch.counts)
        lengths, elbo = inputs.target.lengths, objective.weighting == "elbo"
        output = self.network(
            inputs, batch.chosen, read_gold(batch.gold), predict_length="length" in self.network.heads
        )
        logp = output.read["logp"] * planner_weights(output.read["logp"], batch.chosen, objective.planner_weight)
        masked = masked_loss(logp, batch.chosen, lengths, elbo).sum()
        self.tally.add("masked_loss", masked * counts, (lengths if elbo else batch.chosen).sum() * counts)
        self.tally.add("accuracy", output.read["top"].sum() * counts, batch.chosen.sum() * counts)
        loss = masked / (batch.totals.target_tokens if elbo else batch.totals.masked)
        if output.length_logits is not None:
            length = length_loss(output.length_logits[inputs.owner], lengths, objective.length_smoothing).sum()
            self.tally.add("length_loss", length * counts, len(lengths) * counts)
            loss = loss + objective.length_weight * length / batch.totals.examples
        return loss

    def loss(self, batch: MicroBatch) -> Tensor:
        return self.supervised_loss(batch)

    def training_step(self, batch: MicroBatch, batch_idx: int) -> Tensor:
        accumulation = self.trainer.accumulate_grad_batches
        torch.manual_seed(
            seed_at("dropout", self.config.seed, self.global_step, self.global_rank, batch_idx % accumulation)
        )
        # Lightning averages over micro-batches and ranks, where our parts are to be added.
        loss = self.loss(batch) * accumulation * self.trainer.world_size
        self.tally.add("loss", loss, 1)
        return loss

    def validation_step(self, batch: MicroBatch, batch_idx: int) -> None:
        self.supervised_loss(batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        config = self.config.optimizer
        groups = []
        for part, peak in (
            (self.network.backbone, config.learning_rate),
            (self.network.heads, config.head_learning_rate),
        ):
            for decays in (True, False):
                if parameters := [p for p in part.parameters() if p.requires_grad and (p.ndim > 1) == decays]:
                    groups.append({"params": parameters, "peak": peak, "weight_decay": config.weight_decay * decays})
        # Under fp16 a fused optimiser unscales the gradients itself, too late for clipping.
        fused = self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed"
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, fused=fused)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), gradient_clip_val or float("inf"))
        self.tally.add("gradient_norm", norm, 1)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # A function of the step alone, so there is no scheduler state to save.
        share = schedule(self.global_step, self.schedule_steps, self.config.optimizer)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * share
        self.tally.add("learning_rate", optimizer.param_groups[0]["lr"], 1)
