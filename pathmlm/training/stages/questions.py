"""Fine-tuning on multiple-choice questions. A run of `stage: finetune` does this when its rows are questions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from torch import Tensor

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.collate import Collator, Masked, MicroBatch, Part
from pathmlm.model import architectures
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids
from pathmlm.model.packed.questions import ChoiceBatch, Question, option_logp, pack_questions
from pathmlm.text.layout import Layout
from pathmlm.training.config.train import ObjectiveConfig
from pathmlm.training.module import StageModule
from pathmlm.training.stages.base import Stage


class QuestionStage(Stage):
    losses = ("choice_loss", "accuracy")
    writes = False

    def own_problems(self) -> Iterator[str]:
        config = self.config
        if replace(config.objective, label_smoothing=0.0) != ObjectiveConfig() or config.model.attention != "auto":
            yield "of objective.* and model.attention, only label_smoothing applies to questions. Leave out the rest."

    def unit(self, layout: Layout) -> str:
        return "questions"

    def collator(self, network: Network, micro_size: int) -> "QuestionCollator":
        return QuestionCollator(network.layout, as_stored, self.config.seed, micro_size, packed=network.packed)

    def module(self, network: Network) -> "QuestionModule":
        return QuestionModule(network, self.config)

    def fit_to_data(self, network: Network, examples: Store, resumed: bool) -> None:
        super().fit_to_data(network, examples, resumed)
        network.layout = replace(network.layout, chooses=True)


def as_stored(target: Ids, layout: Layout, rng: np.random.Generator) -> Masked:
    """The masks are there already."""
    return Masked(list(target), [token == layout.mask_id for token in target])


@dataclass(frozen=True)
class QuestionCollator(Collator):
    packed: bool = True

    def micro_batch(self, part: Part) -> MicroBatch:
        questions = [self._question(row.example) for row in part.rows]
        return MicroBatch(pack_questions(questions, self.packed), part.totals, part.counts)

    def _question(self, example: Example) -> Question:
        starts = [place for place, token in enumerate(example.target) if token == self.layout.mask_id]
        return Question(example.source, tuple(example.target[a:b] for a, b in pairwise([*starts, len(example.target)])))


class QuestionModule(StageModule):
    """The cross-entropy of the right option. That is always the first, which the model has no way to see."""

    def supervised_loss(self, batch: MicroBatch) -> Tensor:
        assert isinstance(batch.tensors, ChoiceBatch)
        logp, real = option_logp(self.network, batch.tensors), batch.tensors.table >= 0
        self.record(batch, "choice_loss", -logp[:, 0].sum(), len(logp))
        self.record(batch, "accuracy", (logp[:, :1] > logp[:, 1:]).all(-1).sum(), len(logp))
        spread = logp.masked_fill(~real, 0).sum(-1) / real.sum(-1)
        return -logp[:, 0].lerp(spread, self.config.objective.label_smoothing).sum() / batch.totals.examples

    def forward_flops(self, batch: MicroBatch) -> int:
        assert isinstance(batch.tensors, ChoiceBatch)
        inputs = batch.tensors.inputs
        return architectures.linear_flops(self.network.backbone.config, len(inputs.ids), len(inputs.places))
