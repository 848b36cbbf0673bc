"""The head that learns which tokens to keep after a decoding step."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from pathmlm.model.heads.base import Features, Head, Ranking, Sizes, unit


class OrderHead(Head):
    """A residual on each position's log-confidence, which starts at zero. Stored models may have one.

    The backbone predicts all masks independently. This head sees the tokens that were chosen, side by side, so it can
    tell when two of them clash; and it sees older tokens in their new context, so it can take one back.
    """

    WIDTH = 64

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.hidden, self.token = nn.Linear(sizes.hidden, self.WIDTH), nn.Linear(sizes.embedding, self.WIDTH)
        self.facts = nn.Linear(9, self.WIDTH)
        self.context = nn.Conv1d(self.WIDTH, self.WIDTH, kernel_size=5, padding=2)
        self.residual = nn.Linear(self.WIDTH, 1)
        nn.init.zeros_(self.residual.weight)
        nn.init.zeros_(self.residual.bias)
        self.spacing = nn.Parameter(torch.zeros(2))

    def rank(self, features: Features) -> Ranking:
        mixed = self.hidden(unit(features.hidden)) + self.token(unit(features.embed(features.tokens)))
        local = gelu(mixed + 3 * self.facts(_facts(features))) * features.real[:, :, None]
        residual = self.residual(local + gelu(self.context(local.mT).mT))[:, :, 0]
        return Ranking(features.logp + residual, self.spacing.clamp(min=0))


def _facts(features: Features) -> Tensor:
    """[rows, width, 9]: confidence, age, progress and repetition."""
    ids, logp, masked, real = features.tokens, features.logp, features.masked, features.real
    positions = torch.arange(ids.shape[1], device=ids.device)
    distance = (positions[:, None] - positions).abs()
    same = (ids[:, :, None] == ids[:, None, :]) & real[:, :, None] & real[:, None, :] & (distance > 0)
    before, after = pad(same, (1, 0, 1, 0))[:, :-1, :-1], pad(same, (0, 1, 0, 1))[:, 1:, 1:]
    phrase = same & (before | after)
    weaker = logp[:, :, None] < logp[:, None, :]
    facts = [
        logp,
        logp.exp(),
        masked,
        (masked.sum(-1) / real.sum(-1).clamp(min=1))[:, None].expand_as(logp),
        same.any(-1),
        (same & (distance <= 2)).any(-1),
        (same & weaker).any(-1),
        phrase.any(-1),
        (phrase & weaker).any(-1),
    ]
    return torch.stack([fact.float() for fact in facts], dim=-1)
