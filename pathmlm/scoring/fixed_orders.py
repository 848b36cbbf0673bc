"""The scorers whose maskings are known before any pass, so that all of them run side by side."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from math import comb

import numpy as np
from torch import Tensor

from pathmlm.decoding.likelihood import GoldTexts, Maskings
from pathmlm.model.packed.packing import first
from pathmlm.randomness import rng_at
from pathmlm.scoring.config import Scoring
from pathmlm.text.layout import Continuation


def left_to_right(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """The chain rule: each token given those before it, with the rest masked."""
    return _token_by_token(gold, texts, span=gold.tokens.shape[1])


def span(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """Each token given all the others, except the next few (Samuel 2024)."""
    return _token_by_token(gold, texts, settings.span)


def elbo(gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring) -> tuple[Tensor, Tensor]:
    """The mean log-likelihood over all orders, exact or estimated (LLaDA; Nie et al. 2025)."""
    width = gold.tokens.shape[1]

    @cache  # options of one length share their maskings, which lowers the variance of their differences
    def maskings(source: tuple[int, ...], n: int) -> tuple[np.ndarray, list[float]]:
        if 2**n - 1 <= settings.draws:
            sets = [list(masked) for m in range(1, n + 1) for masked in combinations(range(n), m)]
            weights = [1 / (len(masked) * comb(n, len(masked))) for masked in sets]
        else:
            rng = rng_at("elbo", settings.seed, source, n)
            offset = rng.random()  # the sizes are evenly spaced, which lowers it too
            sizes = [int((draw + offset) / settings.draws * n) + 1 for draw in range(settings.draws)]
            sets, weights = [rng.permutation(n)[:m].tolist() for m in sizes], [n / (m * settings.draws) for m in sizes]
        masked = np.zeros((len(sets), width), bool)
        for row, positions in zip(masked, sets, strict=True):
            row[positions] = True
        return masked, weights

    masks, weights = zip(*(maskings(text.source, text.scored) for text in texts), strict=True)
    rows, masked = np.arange(len(texts)).repeat([len(own) for own in masks]), np.concatenate(masks)
    return gold.totals(Maskings(rows, masked, masked, np.concatenate(weights)))


def _token_by_token(gold: GoldTexts, texts: Sequence[Continuation], span: int) -> tuple[Tensor, Tensor]:
    """Read each scored token with `span` masks from it on."""
    scored = first(np.array([text.scored for text in texts]), gold.tokens.shape[1])
    rows, positions = scored.nonzero()
    ahead = np.arange(scored.shape[1]) - positions[:, None]
    return gold.totals(Maskings(rows, (ahead >= 0) & (ahead < span) & scored[rows], ahead == 0))
