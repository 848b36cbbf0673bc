"""Fine-tuning a causal or encoder-decoder model on the same pairs: every user's baseline, and a teacher."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from torch import Tensor

from pathmlm.data.cache.store import Store
from pathmlm.data.collate import Collator, Masked, MicroBatch, Part
from pathmlm.errors import InputError
from pathmlm.model.autoregressive import AutoregressiveLayout, AutoregressiveNetwork, Sequences, pack_sequences
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids
from pathmlm.text.layout import Kind, Layout
from pathmlm.training.config.train import ObjectiveConfig, TrainConfig
from pathmlm.training.module import StageModule
from pathmlm.training.splits import Corpora
from pathmlm.training.stages.base import Stage


class AutoregressiveStage(Stage):
    def own_problems(self) -> Iterator[str]:
        config = self.config
        changed = {
            "objective.*, except label_smoothing,": replace(config.objective, label_smoothing=0.0) != ObjectiveConfig(),
            "model.attention": config.model.attention != "auto",
            "model.from_scratch": config.model.from_scratch is not None,
            "evaluation.steps": config.evaluation.steps,
            "evaluation.tasks": config.evaluation.tasks,
        }
        yield from (f"{name} applies only to a masked LM. Leave it out." for name in changed if changed[name])

    def check_start(self, corpora: Corpora, kind: Kind) -> dict[str, str]:
        if kind != "pair":
            raise InputError(f"`stage: autoregressive` trains on sources with targets, and {corpora.name} has none.")
        return {}

    def first_network(self) -> Network:
        network = load_any(self.config.model.name, autoregressive=True)
        if not isinstance(network, AutoregressiveNetwork):
            raise InputError(f"{self.config.model.name} is a masked LM. Start from one such as distilbert/distilgpt2.")
        return network

    def fit_to_data(self, network: Network, examples: Store, resumed: bool) -> None:
        longest = max(length for length, _ in examples.facts["target"])
        network.layout = replace(cast(AutoregressiveLayout, network.layout), longest_target=longest)

    def collator(self, network: Network, micro_size: int) -> "SequenceCollator":
        start = cast(AutoregressiveNetwork, network).decoder_start
        return SequenceCollator(network.layout, every_token, self.config.seed, micro_size, decoder_start=start)

    def module(self, network: Network) -> "AutoregressiveModule":
        return AutoregressiveModule(network, self.config)


def every_token(target: Ids, layout: Layout, rng: np.random.Generator) -> Masked:
    """Nothing is masked, and all is predicted."""
    return Masked(list(target), [True] * len(target))


@dataclass(frozen=True)
class SequenceCollator(Collator):
    decoder_start: int | None = None

    def micro_batch(self, part: Part) -> MicroBatch:
        sources, targets = zip(*(row.example for row in part.rows), strict=True)
        return MicroBatch(pack_sequences(sources, targets, self.decoder_start), part.totals, part.counts)


class AutoregressiveModule(StageModule):
    """The mean cross-entropy of the step's target tokens. It is logged as `masked_loss`, as in the other stages."""

    network: AutoregressiveNetwork

    def __init__(self, network: Network, config: TrainConfig) -> None:
        super().__init__(network, config)
        backbone = network.backbone
        self.output_weights = backbone.get_output_embeddings().weight.numel()
        # In an encoder-decoder model a token goes through one of the two halves.
        self.weights_per_token = backbone.num_parameters(exclude_embeddings=True) // (
            1 + backbone.config.is_encoder_decoder
        )

    def supervised_loss(self, batch: MicroBatch) -> Tensor:
        assert isinstance(batch.tensors, Sequences)
        smoothing = self.config.objective.label_smoothing
        values = self.network.teacher_forced(batch.tensors, uniform=smoothing > 0)
        loss, count = -values["logp"].sum(), len(batch.tensors.gold)
        self.record(batch, "masked_loss", loss, count)
        self.record(batch, "accuracy", values["top"].sum(), count)
        return (loss.lerp(-values["uniform"].sum(), smoothing) if smoothing else loss) / batch.totals.masked

    def forward_flops(self, batch: MicroBatch) -> int:
        assert isinstance(batch.tensors, Sequences)
        tokens = sum(ids.numel() for name, ids in batch.tensors.inputs.items() if name.endswith("ids"))
        return 2 * (tokens * self.weights_per_token + len(batch.tensors.gold) * self.output_weights)
