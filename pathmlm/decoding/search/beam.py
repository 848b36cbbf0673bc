"""Pruning a beam on the device: merge equal candidates, and keep the best."""

import numpy as np
import torch
from torch import Tensor

from pathmlm.randomness import rng_at


def hash_weights(width: int, largest: int) -> np.ndarray:
    """[width]: a row of values up to `largest` is hashed to its dot product with these, which stays within 63 bits.

    Two different rows of 32 of RoBERTa's tokens collide with a chance of 1 in 3 × 10¹². The worse is then dropped.
    """
    return rng_at("hash").integers(2**62 // (width * largest), size=width)


def keep_best(scores: Tensor, hashes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The indices [beams, count] of each beam's best different candidates, best first, and which of them exist.

    `scores` and `hashes` are [beams, candidates], with a score of −∞ where there is no candidate.
    """
    scores, best_first = scores.sort(descending=True, stable=True)
    hashes, equal_together = hashes.gather(1, best_first).sort(stable=True)
    repeats = torch.cat([torch.zeros_like(hashes[:, :1], dtype=torch.bool), hashes[:, 1:] == hashes[:, :-1]], dim=1)
    dropped = repeats.scatter(1, equal_together, repeats) | (scores == -torch.inf)
    kept = dropped.int().argsort(stable=True)[:, :count]
    return best_first.gather(1, kept), ~dropped.gather(1, kept)
