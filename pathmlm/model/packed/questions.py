"""Answering a multiple-choice question in one pass, with a mask before each option (UniMC; Yang et al. 2022).

The question sees all options. Each option sees the question and itself, and all start at the same position. So the
answer cannot depend on their order.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pathmlm.errors import InputError
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids, PackedBatch
from pathmlm.model.packed.packing import Sources, concatenated, first, lengths_of, pad
from pathmlm.text.layout import Layout

SHORTEST_BAND = 16


class Question(NamedTuple):
    source: Ids
    options: tuple[Ids, ...]
    """Each is a mask, its tokens and the closing token."""

    @property
    def length(self) -> int:
        """In positions."""
        return len(self.source) + max(map(len, self.options))


class ChoiceBatch(NamedTuple):
    inputs: PackedBatch
    table: Tensor
    """[questions, most options]: each option's row among the targets, or −1."""


def encode_questions(layout: Layout, asked: Sequence[tuple[str, Sequence[str]]]) -> list[Question]:
    """From prompts with their options."""
    prompts = layout.encode([prompt.strip() for prompt, _ in asked])
    tokens = iter(layout.encode([f" {option.strip()}" for _, options in asked for option in options]))
    return [
        Question((layout.cls_id, *prompt), tuple((layout.mask_id, *next(tokens), layout.sep_id) for _ in options))
        for prompt, (_, options) in zip(prompts, asked, strict=True)
    ]


def fitted(layout: Layout, question: Question, limit: int) -> Question:
    """Without as much of the prompt's start as is over the limit."""
    if (over := question.length - limit) >= len(question.source):
        raise InputError(
            f"an option alone is over {limit} tokens: {layout.decode(max(question.options, key=len))[:60]}"
        )
    return question._replace(source=(layout.cls_id, *question.source[1 + over :])) if over > 0 else question


def pack_questions(questions: Sequence[Question], packed: bool) -> ChoiceBatch:
    """Unless the architecture is `packed`, each option stands behind its own copy of the question.

    Attention pads its rows. So questions attend in bands of similar length, and one long context slows no other.
    """
    bands = np.array([max(one.length, SHORTEST_BAND).bit_length() * packed for one in questions])
    order, counts = bands.argsort(kind="stable"), lengths_of([one.options for one in questions])
    batch = concatenated([_pack(list(compress(questions, bands == band)), packed) for band in np.unique(bands)])
    starts = (counts[order].cumsum() - counts[order])[order.argsort()]
    table = np.where(first(counts, counts.max()), starts[:, None] + np.arange(counts.max()), -1)
    masks = torch.ones_like(batch.places, dtype=torch.bool)
    return ChoiceBatch(batch.reading(masks, len(masks)), torch.from_numpy(table))


def _pack(questions: Sequence[Question], packed: bool) -> PackedBatch:
    """Its `places` are those of the masks alone."""
    options = [option for one in questions for option in one.options]
    owners = np.arange(len(questions)).repeat([len(one.options) for one in questions])
    sources = Sources([one.source for one in questions], prefix=packed)
    tokens, lengths = pad(options), lengths_of(options)
    batch = sources.pack(owners, lengths, tokens.shape[1]).with_targets(torch.from_numpy(tokens))
    if packed:
        batch = sources.seeing_their_targets(batch, owners, lengths)
    return batch._replace(places=batch.places[:, :1])


def option_logp(network: Network, batch: ChoiceBatch) -> Tensor:
    """[questions, most options]: a softmax over how far each option's mask reads "yes" rather than "no"."""
    yes, no = network.layout.yes_and_no
    odds = network(batch.inputs, lambda logits, _: {"odds": logits[:, yes] - logits[:, no]}).values["odds"][:, 0]
    return odds[batch.table].masked_fill(batch.table < 0, -torch.inf).log_softmax(-1)
