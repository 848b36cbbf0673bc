"""Fine-tuning on multiple-choice questions. A run of `stage: finetune` does this when its rows are questions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from pathmlm.data.cache.store import Example
from pathmlm.data.collate import Batch, Collator, MaskedExample
from pathmlm.model.heads.base import Loss
from pathmlm.model.packed.questions import ChoiceBatch, pack_questions
from pathmlm.scoring.multiple_choice import option_logp
from pathmlm.text.layout import Layout
from pathmlm.text.questions import Question
from pathmlm.training.config.train import ObjectiveConfig
from pathmlm.training.stages.base import Stage


class QuestionStage(Stage):
    loss_names = ("choice_loss", "accuracy")
    writes, unit = False, "questions"

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        config = self.config
        if replace(config.objective, label_smoothing=0.0) != ObjectiveConfig() or config.model.attention != "auto":
            yield "of objective.* and model.attention, only label_smoothing applies to questions. Leave out the rest."
        if config.model.target_layers:
            yield "a question and its options pass through all layers together. Leave out model.target_layers."

    def fit_to_data(self, resumed: bool) -> None:
        super().fit_to_data(resumed)
        self.network.layout = replace(self.network.layout, chooses=True)

    def collator(self, micro_size: int) -> Collator:
        return Collator(self.network.layout, _as_stored, partial(_pack, self.network.packed), micro_size)

    def losses(self, batch: Batch) -> dict[str, Loss]:
        """The cross-entropy of the right option. That is always the first, which the model has no way to see."""
        logp, real = option_logp(self.network, batch.tensors), batch.tensors.table >= 0
        losses = {
            "choice_loss": Loss(-logp[:, 0].sum(), weight=1 - (smoothing := self.config.objective.label_smoothing))
        }
        losses["accuracy"] = Loss((logp[:, :1] > logp[:, 1:]).all(-1).sum(), weight=0)
        if smoothing:
            losses["smoothing_loss"] = Loss(
                -(logp.masked_fill(~real, 0).sum(-1) / real.sum(-1)).sum(), weight=smoothing
            )
        return losses


def _as_stored(example: Example, layout: Layout, rng: np.random.Generator) -> MaskedExample:
    """A stored question has its masks already."""
    tokens = example.source + example.target
    return MaskedExample(*example, tokens, np.array(tokens) == layout.mask_id)


def _pack(packed: bool, rows: Sequence[MaskedExample]) -> ChoiceBatch:
    """Cut each target at its masks, into its options."""
    bounds = ([*np.flatnonzero(row.chosen), len(row.inputs)] for row in rows)
    options = (tuple(row.inputs[a:b] for a, b in pairwise(own)) for row, own in zip(rows, bounds, strict=True))
    return pack_questions(list(map(Question, (row.source for row in rows), options)), packed)
