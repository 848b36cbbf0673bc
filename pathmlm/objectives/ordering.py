"""What the order head learns from."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pathmlm.model.packed.batch import Ids


def plackett_luce(logits: Tensor, picks: Tensor, count: Tensor, allowed: Tensor) -> Tensor:
    """The log-probability [rows] of drawing the first `count` [rows] of `picks` [rows, width] in turn.

    `logits` [rows, width, width] holds, for each turn, the logit of each position, so that a pick may change what
    follows. Only the positions `allowed` [rows, width] can be drawn, each once.
    """
    turns = torch.arange(picks.shape[1], device=picks.device)
    drawn = turns < count[:, None]
    available = allowed[:, None, :] & (picks.argsort()[:, None, :] >= turns[:, None])
    logp = logits.masked_fill(~available & drawn[:, :, None], -torch.inf).log_softmax(-1)
    return (logp.gather(2, picks[:, :, None])[:, :, 0] * drawn).sum(-1)


def calibration_loss(priority: Tensor, good: Tensor) -> Tensor:
    """Least where `priority` is the log of the expected value of `good`, and 0 for a sure, right guess."""
    return priority.exp() - good * (priority + 1)


def support(tokens: Ids, references: Sequence[Ids]) -> list[float]:
    """For each token, the share of the 1- to 4-grams around it that the references hold.

    Counts are clipped as in BLEU, so a phrase that is said twice gets half the credit in both places.
    """
    credit, count = np.zeros(len(tokens)), np.zeros(len(tokens))
    for n in range(1, 5):
        allowed: Counter[Ids] = Counter()
        for reference in references:
            allowed |= Counter(_ngrams(reference, n))
        own = Counter(_ngrams(tokens, n))
        for start, ngram in enumerate(_ngrams(tokens, n)):
            credit[start : start + n] += min(1, allowed[ngram] / own[ngram])
            count[start : start + n] += 1
    return (credit / count).tolist()


def _ngrams(tokens: Ids, n: int) -> list[Ids]:
    return [tokens[start : start + n] for start in range(len(tokens) - n + 1)]
