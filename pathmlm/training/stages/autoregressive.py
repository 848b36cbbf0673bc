"""Fine-tuning a causal or encoder-decoder model on the same pairs: every user's baseline, and a teacher."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pathmlm.data.collate import Batch, Collator, MaskedExample
from pathmlm.errors import InputError
from pathmlm.model.autoregressive import AutoregressiveNetwork, Sequences, pack_sequences
from pathmlm.model.heads.base import Loss
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.network import Network
from pathmlm.objectives.masking import unmasked
from pathmlm.training.config.train import ObjectiveConfig
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.splits import Corpora


class AutoregressiveStage(Stage):
    network: AutoregressiveNetwork

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        config = self.config
        changed = {
            "objective.*, except label_smoothing,": replace(config.objective, label_smoothing=0.0) != ObjectiveConfig(),
            "model.attention": config.model.attention != "auto",
            "model.from_scratch": config.model.from_scratch is not None,
            "evaluation.steps": config.evaluation.steps,
            "evaluation.tasks": config.evaluation.tasks,
        }
        yield from (f"{name} applies only to a masked LM. Leave it out." for name in changed if changed[name])

    def open(self, corpora: Corpora) -> dict[str, str]:
        if corpora.kind != "pair":
            raise InputError(f"`stage: autoregressive` trains on sources with targets, and {corpora.name} has none.")
        return super().open(corpora)

    def first_network(self) -> Network:
        network = load_any(self.config.model.name, autoregressive=True)
        if not isinstance(network, AutoregressiveNetwork):
            raise InputError(f"{self.config.model.name} is a masked LM. Start from one such as distilbert/distilgpt2.")
        return network

    def fit_to_data(self, resumed: bool) -> None:
        longest = max(length for length, _ in self.splits.train.facts["target"])
        self.network.layout = replace(self.network.layout, longest_target=longest)

    def collator(self, micro_size: int) -> Collator:
        return Collator(self.network.layout, unmasked, partial(_pack, self.network.decoder_start), micro_size)

    def losses(self, batch: Batch) -> dict[str, Loss]:
        """The cross-entropy of all target tokens. It is logged as `masked_loss`, as in the other stages."""
        smoothing = self.config.objective.label_smoothing
        values = self.network.teacher_forced(batch.tensors, uniform=smoothing > 0)
        losses = {"masked_loss": Loss(-values["logp"].sum(), "masks", 1 - smoothing)}
        losses["accuracy"] = Loss(values["top"].sum(), "masks", weight=0)
        return losses | ({"smoothing_loss": Loss(-values["uniform"].sum(), "masks", smoothing)} if smoothing else {})


def _pack(decoder_start: int | None, rows: Sequence[MaskedExample]) -> Sequences:
    return pack_sequences([row.source for row in rows], [row.target for row in rows], decoder_start)
