"""What the order head learns from."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pathmlm.model.heads.base import Ranking
from pathmlm.text.tokenizer import Ids


def group_preference_loss(scores: Tensor, rewards: Tensor) -> Tensor:
    """[groups]: minus the expected advantage of a choice that is drawn by its score. Both are [groups, group size].

    An advantage is a reward less its group's mean.
    """
    return -(scores.softmax(-1) * (rewards - rewards.mean(-1, keepdim=True))).sum(-1)


def calibration_loss(priority: Tensor, good: Tensor) -> Tensor:
    """A loss that is least where `priority` is the log of the mean of `good`, and 0 for a sure, right guess."""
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


def choice_scores(ranking: Ranking, kept: Tensor, masked: Tensor) -> Tensor:
    """The order head's score of each choice of what is `kept` [groups, group size, width]."""
    new, positions = (kept & masked[:, None]).float(), torch.arange(kept.shape[2], device=kept.device)
    crowding = (new[..., None] * new[:, :, None] * spacing_penalty(ranking.spacing, positions)).sum((2, 3)) / 2
    return (ranking.priority[:, None] * kept).sum(-1) - crowding


def spacing_penalty(spacing: Tensor | tuple[float, float], positions: Tensor) -> Tensor:
    """[width, width]: what keeping one position costs another, given the costs at distance 1 and 2."""
    distance = (positions[:, None] - positions).abs()
    return spacing[0] * (distance == 1) + spacing[1] * (distance == 2)
