"""Multiple-choice questions, packed to be answered in one pass.

The question sees all options. Each option sees the question and itself, and all start at the same position. So the
answer cannot depend on their order.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pathmlm.model.packed.batch import PackedBatch
from pathmlm.model.packed.packing import Sources, concatenated, first, lengths_of, pad
from pathmlm.text.questions import Question

SHORTEST_BAND = 16


class ChoiceBatch(NamedTuple):
    inputs: PackedBatch
    table: Tensor
    """[questions, most options]: each option's row among the targets, or −1."""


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
    source_index = np.arange(len(questions)).repeat([len(one.options) for one in questions])
    sources = Sources([one.source for one in questions], prefix=packed)
    tokens, lengths = pad(options), lengths_of(options)
    batch = sources.pack(source_index, lengths, tokens.shape[1]).with_targets(torch.from_numpy(tokens))
    if packed:
        batch = sources.seeing_their_targets(batch, source_index, lengths)
    return batch._replace(places=batch.places[:, :1])
