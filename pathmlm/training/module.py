"""The Lightning module of every stage."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from pathmlm.data.collate import Batch
from pathmlm.data.schema.prompts import Messages
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError
from pathmlm.inference.generator import generate
from pathmlm.model import architectures
from pathmlm.model.network import Network, without_dropout
from pathmlm.randomness import seed_at
from pathmlm.settings import settings_from
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.distributed.sharding import Shards
from pathmlm.training.distributed.strategies import autocast, shard, shards_of, splits_weights
from pathmlm.training.metrics import MetricSums
from pathmlm.training.optimizer import LearningRate, adamw
from pathmlm.training.stages.base import Stage


class StageModule(LightningModule):
    """Its loss is the sum of those that the stage's objective and the heads name."""

    stage: Stage
    learning_rate: LearningRate
    """Both are set once the data and the run's length are known."""

    def __init__(self, network: Network, config: TrainConfig) -> None:
        super().__init__()
        self.network, self.config, self.metrics = network, config, MetricSums()
        self.unsharded: dict[int, Network] = {}
        """Where weights are split: a whole copy, under the step whose weights it has."""

    @property
    def decodes(self) -> bool:
        """Whether the run makes passes other than those of its loss."""
        evaluation, stage = self.config.evaluation, self.stage
        return bool(evaluation.tasks or evaluation.samples or stage.validation_sources or stage.rolls_out)

    @cached_property
    def shards(self) -> Shards:
        return shards_of(self.trainer)

    def configure_model(self) -> None:
        self.network.compiles = self.config.model.compile and self.network.packed
        if splits_weights(self.trainer) and self.decodes:
            self.unsharded = {-1: deepcopy(self.network)}
        self.network.train()  # transformers hands models over in eval mode, and Lightning keeps the mode
        for layer in architectures.all_layers(self.network.backbone.base_model) if self.config.model.compile else []:
            layer.forward = torch.compile(layer.forward, dynamic=True)
        shard(self.network, self.trainer)

    @contextmanager
    def decoder(self) -> Iterator[Network]:
        """The present weights without dropout, for any number of passes without gradients. All ranks must enter."""
        network = self._whole_network()
        with (
            without_dropout(network),
            autocast(network.device, self.trainer.precision if self._trainer else "32-true"),
            torch.compiler.set_stance("force_eager"),  # compiling would take longer
        ):
            yield network
        torch.clear_autocast_cache()  # a pass with gradients must not find weights that were cast without

    def _whole_network(self) -> Network:
        network = self.network
        for step, network in list(self.unsharded.items()):
            if step != self.global_step:
                with torch.inference_mode(False):  # the copy outlasts a validation
                    self.unsharded = {self.global_step: network.to(self.trainer.strategy.root_device)}
                for copy, weight in zip(network.parameters(), self.network.parameters(), strict=True):
                    if weight.requires_grad:
                        copy.data.copy_(self.shards.weight(weight))
        return network

    def generate(self, sources: str | Messages | Iterable[str | Messages], **settings: object) -> list[Generation]:
        """As `PathMLM.generate`, with the present weights. Where they are sharded, all ranks must call it."""
        decoding, trainer = settings_from(Decoding, settings), self._trainer
        if trainer and splits_weights(trainer) and not self.unsharded:
            raise InputError("decoding needs a whole copy of the sharded weights. Set evaluation.samples to 1 or more.")
        with self.decoder() as network:
            return generate(network, sources, decoding)

    def forward_flops(self, batch: Batch) -> int:
        """The arithmetic of the linear layers in the batch's main pass, where a shared source counts once."""
        config, sources = self.network.backbone.config, [row.source for row in batch.rows]
        shares = self.network.layout.attention == "prefix" or config.is_encoder_decoder
        tokens = batch.counts.target_tokens + sum(map(len, set(sources) if shares else sources))
        skipped = batch.counts.target_tokens * len(self.network.layout.skipped_layers) // config.num_hidden_layers
        return architectures.linear_flops(config, tokens - skipped, batch.counts.masks) if batch.counts.masks else 0

    def loss(self, batch: Batch) -> Tensor:
        """This micro-batch's part of the step's loss: the parts of all micro-batches and ranks add up to it."""
        total: Any = 0
        for name, loss in self.stage.losses(batch).items():
            count = getattr(batch.counts, loss.per) if loss.divisor is None else loss.divisor
            self.metrics.add(name, *((0, 0) if batch.is_filler else (loss.total, count)))
            if loss.weight or getattr(loss.total, "requires_grad", False):  # DDP wants a gradient even at weight 0
                total = total + loss.total * (loss.weight / getattr(batch.step_counts, loss.per))
        return total

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        accumulation = self.trainer.accumulate_grad_batches
        torch.manual_seed(
            seed_at("dropout", self.config.seed, self.global_step, self.global_rank, batch_idx % accumulation)
        )
        # Lightning averages over micro-batches and ranks, where our parts are to be added.
        loss = self.loss(batch) * accumulation * self.trainer.world_size
        self.metrics.add("loss", loss, 1)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.loss(batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Under fp16 a fused optimiser unscales the gradients itself, too late for clipping.
        scaled = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        return adamw(
            self.network,
            self.config.optimizer,
            fused=self.trainer.strategy.root_device.type in ("cpu", "cuda") and not scaled,
        )

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        multiplier, groups = self.learning_rate.multiplier(self.global_step), self.trainer.optimizers[0].param_groups
        for group in groups:
            group["lr"] = group["peak"] * multiplier
        self.metrics.add("learning_rate", groups[0]["lr"], 1)
        if self.stage.rolls_out:  # weights cannot be gathered in the middle of a step
            self._whole_network()

    def configure_gradient_clipping(
        self, optimizer: object, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self.shards.before_step(self.network, gradient_clip_val)
