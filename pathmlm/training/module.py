"""The Lightning module for fine-tuning, which those of the other stages build on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property, partial

import torch
from lightning import LightningModule
from torch import Tensor

from pathmlm.data.collate import MicroBatch, Tensors
from pathmlm.data.schema.prompts import Messages
from pathmlm.decoding.config import Decoding, settings_from
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError
from pathmlm.inference.generator import generate
from pathmlm.model import architectures
from pathmlm.model.network import Network, read_gold, with_uniform
from pathmlm.objectives.crf import crf_loss, read_gold_and_rivals
from pathmlm.objectives.losses import length_loss, masked_loss, planner_weights
from pathmlm.randomness import seed_at
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.distributed.sharding import Shards
from pathmlm.training.distributed.strategies import autocast, shard, shards_of, splits_weights
from pathmlm.training.metrics import MetricSums
from pathmlm.training.optimizer import LearningRate


class StageModule(LightningModule):
    """The masked loss, plus the length loss for pairs."""

    learning_rate: LearningRate
    """Set once the run's length is known."""

    def __init__(self, network: Network, config: TrainConfig) -> None:
        super().__init__()
        self.network, self.config, self.metrics = network, config, MetricSums()
        self.unsharded: dict[int, Network] = {}
        """Where weights are split: a whole copy, under the step whose weights it has."""
        self.lockstep = False
        """Whether other ranks count on this one making the same passes with gradients as they do."""

    @property
    def decodes(self) -> bool:
        """Whether the run makes passes other than those of its loss."""
        evaluation = self.config.evaluation
        return bool(evaluation.tasks or evaluation.sources or evaluation.samples)

    @cached_property
    def shards(self) -> Shards:
        return shards_of(self.trainer)

    def to_device(self, device: torch.device) -> None:
        # transformers hands models over in eval mode, and Lightning keeps the mode.
        self.network.to(device).train()

    def configure_model(self) -> None:
        self.network.compiles = self.config.model.compile and self.network.packed
        if splits_weights(self.trainer) and self.decodes:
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
                with torch.inference_mode(False):  # the copy outlasts a validation
                    self.unsharded = {self.global_step: network.to(self.trainer.strategy.root_device)}
                for copy, weight in zip(network.parameters(), self.network.parameters(), strict=True):
                    if weight.requires_grad:
                        copy.data.copy_(self.shards.weight(weight))
        with without_dropout(network):
            yield network

    def generate(self, sources: str | Messages | Iterable[str | Messages], **settings: object) -> list[Generation]:
        """As `PathMLM.generate`, with the present weights. Where they are sharded, all ranks must call it."""
        decoding, trainer = settings_from(Decoding, settings), self._trainer
        if trainer and splits_weights(trainer) and not self.unsharded:
            raise InputError("decoding needs a whole copy of the sharded weights. Set evaluation.samples to 1 or more.")
        with self.decoder() as network, autocast(network.device, trainer.precision if trainer else "32-true"):
            return generate(network, sources, decoding)

    def supervised_loss(self, batch: MicroBatch) -> Tensor:
        """This micro-batch's part of the step's loss: the parts of all micro-batches and ranks add up to it."""
        assert isinstance(batch.tensors, Tensors) and batch.tensors.inputs.read is not None
        objective, (inputs, gold, lengths, owners, sources, _) = self.config.objective, batch.tensors
        read, elbo, split = batch.tensors.inputs.read, objective.weighting == "elbo", batch.source_columns
        predicts_length, record = "length" in self.network.heads, partial(self.record, batch)
        has_crf = "crf" in self.network.heads
        reader = read_gold_and_rivals(gold) if has_crf else read_gold(gold)
        reader = with_uniform(reader) if objective.label_smoothing else reader
        output = self.network(inputs, reader, predict_length=predicts_length and sources is None, hidden=has_crf)
        logp, top, chosen = (grid[:, split:] for grid in (output.values["logp"], output.values["top"], read))
        weights = planner_weights(logp, chosen, objective.planner_weight) if objective.planner_weight else 1
        masked = masked_loss(logp * weights, chosen, lengths, elbo).sum()
        record("masked_loss", masked, (lengths if elbo else chosen).sum())
        record("accuracy", top.sum(), chosen.sum())
        smoothed = output.values["logp"]
        if objective.label_smoothing:
            smoothed = smoothed.lerp(output.values["uniform"], objective.label_smoothing)
            masked = masked_loss(smoothed[:, split:] * weights, chosen, lengths, elbo).sum()
        if split:
            record("prefix_loss", -output.values["logp"][:, :split].sum(), read[:, :split].sum())
            masked = masked - smoothed[:, :split].sum()
        loss = masked / (batch.totals.target_tokens if elbo else batch.totals.masked)
        if predicts_length:
            logits = (output if sources is None else self.network(sources, predict_length=True)).length_logits
            length = length_loss(logits[owners], lengths, objective.length_smoothing).sum()
            record("length_loss", length, len(lengths))
            loss = loss + objective.length_weight * length / batch.totals.examples
        if has_crf:
            chains = crf_loss(self.network, output, batch.tensors).sum()
            record("crf_loss", chains, read.sum())
            loss = loss + chains / batch.totals.masked
        return loss

    def record(self, batch: MicroBatch, name: str, total: Tensor, count: Tensor | int) -> None:
        self.metrics.add(name, *((total, count) if batch.counts else (0, 0)))

    def forward_flops(self, batch: MicroBatch) -> int:
        """Of the linear layers, in the pass of the supervised loss."""
        assert isinstance(batch.tensors, Tensors) and batch.tensors.inputs.read_cells is not None
        tokens, logits = len(batch.tensors.inputs.ids), len(batch.tensors.inputs.read_cells)
        return architectures.linear_flops(self.network.backbone.config, tokens, logits)

    def loss(self, batch: MicroBatch) -> Tensor:
        return self.supervised_loss(batch)

    def training_step(self, batch: MicroBatch, batch_idx: int) -> Tensor:
        accumulation = self.trainer.accumulate_grad_batches
        torch.manual_seed(
            seed_at("dropout", self.config.seed, self.global_step, self.global_rank, batch_idx % accumulation)
        )
        # Lightning averages over micro-batches and ranks, where our parts are to be added.
        loss = self.loss(batch) * accumulation * self.trainer.world_size
        self.metrics.add("loss", loss, 1)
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
        return torch.optim.AdamW(groups, betas=config.betas, eps=config.epsilon, fused=fused)

    def on_train_batch_start(self, batch: MicroBatch, batch_idx: int) -> None:
        share, groups = self.learning_rate.share(self.global_step), self.trainer.optimizers[0].param_groups
        for group in groups:
            group["lr"] = group["peak"] * share
        self.metrics.add("learning_rate", groups[0]["lr"], 1)

    def configure_gradient_clipping(
        self, optimizer: object, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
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
