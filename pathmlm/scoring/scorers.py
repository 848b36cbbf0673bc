"""The ways to score a continuation. Each gives, on the device, the texts' scores and whether each is greedy.

A text is greedy if every token was the most probable one wherever it was read.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import comb
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pathmlm import plugins
from pathmlm.decoding.search.beam import hash_weights, keep_best
from pathmlm.model.packed.packing import first
from pathmlm.model.runtime.transfer import upload
from pathmlm.scoring.config import DEFAULT_SCORER, Scoring
from pathmlm.scoring.likelihood import GoldTexts, Maskings
from pathmlm.scoring.plugged_in import plugged_in
from pathmlm.text.layout import Continuation


def left_to_right(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """The chain rule: each token given those before it, with the rest masked."""
    return _token_by_token(gold, texts, span=gold.tokens.shape[1])


def span(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """Each token given all the others, except the next few (Samuel 2024)."""
    return _token_by_token(gold, texts, settings.span)


def path(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """A beam over the best `orders` orders (Xiao et al.). Optimistic, not a likelihood."""
    device, width, scored = gold.network.device, gold.tokens.shape[1], np.array([text.scored for text in texts])
    longest = int(scored.max())
    beam = min(settings.orders, comb(longest, longest // 2))
    rows, start = np.arange(len(texts)).repeat(beam), first(scored, width)[:, None] & (np.arange(beam) == 0)[:, None]
    masked, weights, lengths = (upload(array, device) for array in (start, hash_weights(width, 1), scored[:, None]))
    total = torch.zeros(len(texts), beam, device=device)
    greedy, positions = torch.ones_like(total, dtype=torch.bool), torch.arange(width, device=device)
    for step in range(longest):
        orders = np.array([min(beam, comb(n, step)) for n in scored.tolist()])
        counts = (first(orders, beam) * (scored - step).clip(0)[:, None]).ravel()
        same_as = gold.equal_inputs(rows, start.reshape(-1, width)) if step == 0 else None
        logp, top = gold.read(rows, masked.flatten(0, 1), masked.flatten(0, 1), counts, same_as)
        scores = (total[:, :, None] + logp.view_as(masked)).masked_fill(~masked, -torch.inf).flatten(1)
        left = (masked * weights).sum(-1, keepdim=True) - weights  # orders that leave the same masks are merged
        chosen, exists = keep_best(scores, left.flatten(1), beam)
        parent, going = chosen // width, lengths > step
        total = scores.gather(1, chosen).where(going, total)
        greedy = (greedy.gather(1, parent) & top.view(len(texts), -1).gather(1, chosen)).where(going, greedy)
        masked = masked.take_along_dim(parent[:, :, None], 1) & (positions != (chosen % width)[:, :, None])
        masked = masked & exists[:, :, None]
    return total[:, 0], greedy[:, 0]


def _token_by_token(gold: GoldTexts, texts: Sequence[Continuation], span: int) -> tuple[Tensor, Tensor]:
    """Read each scored token with `span` masks from it on."""
    scored = first(np.array([text.scored for text in texts]), gold.tokens.shape[1])
    rows, positions = scored.nonzero()
    ahead = np.arange(scored.shape[1]) - positions[:, None]
    return gold.totals(Maskings(rows, (ahead >= 0) & (ahead < span) & scored[rows], ahead == 0))


class ScoringMethod(NamedTuple):
    score: Callable[[GoldTexts, Sequence[Continuation], Scoring], tuple[Tensor, Tensor]]
    copies: Callable[[int, Scoring], int]
    """How many maskings of a text with this many scored tokens can run side by side."""


SCORERS = {
    "left_to_right": ScoringMethod(left_to_right, lambda n, settings: n),
    "path": ScoringMethod(path, lambda n, settings: settings.orders),
    "span": ScoringMethod(span, lambda n, settings: n),
}


def scorer_for(settings: Scoring) -> ScoringMethod:
    """A built-in scorer, or a user's."""
    name = settings.scorer or DEFAULT_SCORER
    return SCORERS.get(str(name)) or ScoringMethod(
        partial(plugged_in, plugins.find("scorer", name, SCORERS)), lambda n, _: n
    )
