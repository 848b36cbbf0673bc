"""Orders give each position of a filled state a priority; the lowest are re-masked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pathmlm import plugins
from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.randomness import rng_at

LARGEST = 1e30
SPACING = (2.0, 1.0)
"""What a token loses, in log-probability, at distance 1 and 2 from one that is kept in the same step."""


@dataclass(frozen=True)
class SearchOrder:
    priority: Callable[[SearchState], Tensor]
    measure: Callable[[Tensor], Tensor] | None = None
    """From a prediction's log-probabilities [n, vocabulary] to the value [n] that is kept in `SearchState.measure`."""
    noise: Callable[[Start], np.ndarray] | None = None
    """Draws a start's `noise`, on the host."""


def margin(logp: Tensor) -> Tensor:
    """The gap between the two highest probabilities (Kim et al. 2025)."""
    best = logp.topk(2).values.exp()
    return best[:, 0] - best[:, 1]


def negative_entropy(logp: Tensor) -> Tensor:
    return -torch.special.entr(logp.softmax(-1)).sum(-1)


def left_to_right(state: SearchState) -> Tensor:
    return -state.free.cumsum(-1).float()


def uniforms(seed: int, length: int, *purpose: int | str, path: int = 0) -> np.ndarray:
    """Random numbers in [0, 1) for one path's positions. They do not depend on the batch."""
    return rng_at(seed, path, *purpose).random(length, "f")


def spaced(state: SearchState) -> Tensor:
    """Confidence, less a penalty beside a token kept in the same step: neighbours predicted together clash."""
    return _spaced_out(state.logp, state, SPACING)


def learned(state: SearchState) -> Tensor:
    """The order head's priority and spacing."""
    assert state.spacing is not None
    return _spaced_out(state.measure, state, state.spacing)


def _spaced_out(priority: Tensor, state: SearchState, spacing: Tensor | tuple[float, float]) -> Tensor:
    """Take the masked positions best first, penalising their neighbours; each gets the value it had when taken.

    Values only fall, so sorting by them gives the same sequence, however many are then kept.
    """
    waiting, positions = state.masked, torch.arange(priority.shape[1], device=priority.device)
    distance = (positions[:, None] - positions).abs()
    penalty = spacing[0] * (distance == 1) + spacing[1] * (distance == 2)
    for _ in range(state.most_masked):
        best = priority.masked_fill(~waiting, -torch.inf).argmax(-1)
        waiting = waiting & (positions != best[:, None])
        priority = priority - penalty[best] * waiting
    return priority


ORDERS = {
    "confidence": SearchOrder(lambda state: state.logp),
    "margin": SearchOrder(lambda state: state.measure, margin),
    "entropy": SearchOrder(lambda state: state.measure, negative_entropy),
    "left_to_right": SearchOrder(left_to_right),
    "random": SearchOrder(
        lambda state: state.measure, noise=lambda start: uniforms(start.seed, len(start.target), "order")
    ),
    "spaced": SearchOrder(spaced),
    "learned": SearchOrder(learned),
}


def order_named(name: str | plugins.Order) -> SearchOrder:
    """A built-in order, or a user's."""
    return ORDERS.get(str(name)) or SearchOrder(partial(_plugged_in, plugins.find("order", name, ORDERS)))


def _plugged_in(plugin: plugins.Plugin, state: SearchState) -> Tensor:
    """A user's priorities, with NaN as the lowest. They are not read, so that nothing waits for the device."""
    priority = plugin(state)
    if not isinstance(priority, Tensor) or priority.shape != state.tokens.shape:
        raise plugin.wrong(priority, f"a tensor of shape {list(state.tokens.shape)}: rows × positions, as state.tokens")
    return priority.to(state.logp).nan_to_num(-LARGEST).clamp(-LARGEST, LARGEST)
