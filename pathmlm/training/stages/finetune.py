"""The Lightning module for fine-tuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from pathmlm.model import architectures
from pathmlm.model.network import Network, read_gold
from pathmlm.objectives.losses import length_loss, masked_loss, planner_weights
from pathmlm.randomness import seed_at
from pathmlm.training.config import OptimizerConfig, TrainConfig
from pathmlm.training.datamodule import MicroBatch
from pathmlm.training.distributed.sharding import Shards
from pathmlm.training.distributed.strategies import shard, splits_weights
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

    schedule_steps: int
    shards: Shards

    def __init__(self, network: Network, config: TrainConfig) -> None:
        super().__init__()
        self.network, self.config, self.tally = network, config, Tally()
        self.unsharded: dict[int, Network] = {}
        """Where weights are split: a whole copy, under the step whose weights it has."""
        self.lockstep = False
        """Whether other ranks count on this one making the same passes with gradients as they do."""

    def to_device(self, device: torch.device) -> None:
        # transformers hands models over in eval mode, and Lightning keeps the mode.
        self.network.to(device).train()

    def configure_model(self) -> None:
        if splits_weights(self.trainer) and self.config.decodes:
            self.unsharded = {-1: deepcopy(self.network)}
        self.network.train()
        self.lockstep = self.trainer.world_size > 1
        for layer in architectures.layers(self.network.backbone) if self.config.model.compile else []:
            layer.forward = torch.compile(layer.forward, dynamic=True)
        shard(self.network, self.trainer)

    @contextmanager
    def decoder(self) -> Iterator[Network]:
        """The present weights without dropout, for any number of passes without gradients. All ranks must enter."""
        network = self.network
        for step, network in list(self.unsharded.items()):
            if step != self.global_step:
                self.unsharded = {self.global_step: network.to(self.trainer.strategy.root_device)}
                for copy, weight in zip(network.parameters(), self.network.parameters(), strict=True):
                    if weight.requires_grad:
                        copy.data.copy_(self.shards.weight(weight))
        with without_dropout(network), torch.compiler.set_stance("force_eager"):
            yield network

    def supervised_loss(self, batch: MicroBatch) -> Tensor:
        """This micro-batch's part of the step's loss: the parts of all micro-batches and ranks add up to it."""
        objective, inputs, counts = self.config.objective, batch.inputs, float(batch.counts)
        lengths, elbo = inputs.target.lengths, objective.weighting == "elbo"
        prefix = batch.prefix and (batch.prefix[1], read_gold(batch.prefix[0]))
        predict_length = "length" in self.network.heads
        output = self.network(
            inputs, batch.chosen, read_gold(batch.gold), predict_length=predict_length, in_source=prefix
        )
        logp = output.read["logp"] * planner_weights(output.read["logp"], batch.chosen, objective.planner_weight)
        masked = masked_loss(logp, batch.chosen, lengths, elbo).sum()
        self.tally.add("masked_loss", masked * counts, (lengths if elbo else batch.chosen).sum() * counts)
        self.tally.add("accuracy", output.read["top"].sum() * counts, batch.chosen.sum() * counts)
        if prefix:
            self.tally.add("prefix_loss", -output.source_read["logp"].sum() * counts, prefix[0].sum() * counts)
            masked = masked - output.source_read["logp"].sum()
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
        # Under fp16 a fused optimiser unscales the gradients itself, too late for clipping.
        scaled = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        return self.adamw(fused=self.trainer.strategy.root_device.type in ("cpu", "cuda") and not scaled)

    def adamw(self, fused: bool) -> torch.optim.Optimizer:
        config = self.config.optimizer
        groups = []
        for part, peak in (
            (self.network.backbone, config.learning_rate),
            (self.network.heads, config.head_learning_rate),
        ):
            for decays in (True, False):
                if parameters := [p for p in part.parameters() if p.requires_grad and (p.ndim > 1) == decays]:
                    groups.append({"params": parameters, "peak": peak, "weight_decay": config.weight_decay * decays})
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, fused=fused)

    def on_train_batch_start(self, batch: MicroBatch, batch_idx: int) -> None:
        # A function of the step alone, so there is no scheduler state to save.
        share = schedule(self.global_step, self.schedule_steps, self.config.optimizer)
        groups = self.trainer.optimizers[0].param_groups
        for group in groups:
            group["lr"] = group["peak"] * share
        self.tally.add("learning_rate", groups[0]["lr"], 1)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self.shards.before_step(self.network, gradient_clip_val)


@contextmanager
def without_dropout(network: Network) -> Iterator[None]:
    training = network.training
    try:
        network.eval()
        yield
    finally:
        network.train(training)
