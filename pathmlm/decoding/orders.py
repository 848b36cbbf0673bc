"""Orders give each position of a filled state a priority; the lowest are re-masked."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pathmlm.decoding.state import State

SPACING = (2.0, 1.0)
"""What a token loses, in log-probability, at distance 1 and 2 from one that is kept in the same step."""


@dataclass(frozen=True)
class Order:
    priority: Callable[[State], Tensor]
    measure: Callable[[Tensor], Tensor] | None = None
    """From a prediction's log-probabilities [n, vocabulary] to the value [n] that is kept in `State.measure`."""
    additive: bool = True
    """Whether a set of positions is worth the sum of its priorities, as `exact` proposals assume."""


def margin(logp: Tensor) -> Tensor:
    """The gap between the two highest probabilities (Kim et al. 2025)."""
    best = logp.topk(2).values.exp()
    return best[:, 0] - best[:, 1]


def negative_entropy(logp: Tensor) -> Tensor:
    return -torch.special.entr(logp.softmax(-1)).sum(-1)


def left_to_right(state: State) -> Tensor:
    return -state.free.cumsum(-1).float()


def spaced(state: State) -> Tensor:
    """Confidence, less a penalty beside a token kept in the same step: neighbours predicted together clash."""
    return _spread(state.logp, state.fresh, state.logp.new_tensor(SPACING))


def learned(state: State) -> Tensor:
    """The order head's priority and spacing."""
    return _spread(state.measure, state.fresh, state.spacing[0])


def spacing_penalty(spacing: Tensor, width: int) -> Tensor:
    """[width, width]: what keeping one position costs another, given the costs [2] at distance 1 and 2."""
    positions = torch.arange(width, device=spacing.device)
    distance = (positions[:, None] - positions).abs()
    return spacing[0] * (distance == 1) + spacing[1] * (distance == 2)


def _spread(priority: Tensor, fresh: Tensor, spacing: Tensor) -> Tensor:
    """Take the fresh positions best first, penalising their neighbours; each gets the value it had when taken.

    Values only fall, so sorting by them gives the same sequence, however many are then kept.
    """
    positions, penalty = torch.arange(fresh.shape[1], device=fresh.device), spacing_penalty(spacing, fresh.shape[1])
    for _ in range(fresh.shape[1] if torch.compiler.is_compiling() else int(fresh.sum(-1).max())):
        best = priority.masked_fill(~fresh, -torch.inf).argmax(-1)
        fresh = fresh & (positions != best[:, None])
        priority = priority - penalty[best] * fresh
    return priority


ORDERS = {
    "confidence": Order(lambda state: state.logp),
    "margin": Order(lambda state: state.measure, margin),
    "entropy": Order(lambda state: state.measure, negative_entropy),
    "left_to_right": Order(left_to_right),
    "random": Order(lambda state: state.uniforms("order", per_path=False)),
    "spaced": Order(spaced, additive=False),
    "learned": Order(learned, additive=False),
}
