"""The scorers that reveal one gold token per step, in an order that depends on what the model predicts."""

from collections.abc import Sequence
from math import comb

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.likelihood import GoldTexts
from pathmlm.decoding.search.beam import hash_weights, keep_best
from pathmlm.errors import InputError
from pathmlm.model.heads.length import Predictions
from pathmlm.model.packed.packing import first
from pathmlm.model.runtime.transfer import upload
from pathmlm.scoring.config import Scoring
from pathmlm.text.layout import Continuation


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
        logp, top, _ = gold.read(rows, masked.flatten(0, 1), masked.flatten(0, 1), counts, same_as)
        worth = (total[:, :, None] + logp.view_as(masked)).masked_fill(~masked, -torch.inf).flatten(1)
        left = (masked * weights).sum(-1, keepdim=True) - weights  # orders that leave the same masks are merged
        chosen, exists = keep_best(worth, left.flatten(1), beam)
        parent, going = chosen // width, lengths > step
        total = worth.gather(1, chosen).where(going, total)
        greedy = (greedy.gather(1, parent) & top.view(len(texts), -1).gather(1, chosen)).where(going, greedy)
        masked = masked.take_along_dim(parent[:, :, None], 1) & (positions != (chosen % width)[:, :, None])
        masked = masked & exists[:, :, None]
    return total[:, 0], greedy[:, 0]


@torch.no_grad()
def learned(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """As `path` with one order, but the order head, shown the true tokens, picks the next to reveal."""
    network, width, scored = gold.network, gold.tokens.shape[1], np.array([text.scored for text in texts])
    if "order" not in network.heads:
        raise InputError("this model has no order head. Train one with `stage: path`, or choose another scorer.")
    masked, real = (upload(first(counts, width), network.device) for counts in (scored, gold.lengths))
    logp, top = torch.zeros(masked.shape, device=network.device), torch.ones_like(masked)
    for step in range(scored.max()):
        reading = gold.read(np.arange(len(texts)), masked, masked, (scored - step).clip(0), hidden=True)
        assert reading.hidden is not None
        logp, top = reading.logp.where(masked, logp), reading.top.where(masked, top)
        priority = network.rank(Predictions(reading.hidden, gold.tokens, logp, masked, real)).priority
        masked = masked.scatter(1, priority.masked_fill(~masked, -torch.inf).argmax(-1, keepdim=True), False)
    return logp.sum(-1), top.all(-1)
