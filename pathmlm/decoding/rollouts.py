"""Orders and starts that make paths to learn from. A start brings its own noise, so a data worker can draw it."""

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.search.orders import Order, by_noise, spacing_penalty, uniforms
from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.model.packed.batch import Ids


def noisy_start(blank: Ids, seed: int, steps: int, scale: float) -> Start:
    """With Gumbel noise for each step, each pick within it, and each position."""
    length = len(blank)
    draws = [[uniforms(seed, length, "pick", step, turn) for turn in range(length)] for step in range(1, steps)]
    return Start(0, blank, seed, noise=scale * -np.log(-np.log(np.array(draws).clip(1e-9))))


def _drawn(state: SearchState) -> Tensor:
    """The model's own order, with the kept positions drawn one after another. The n-th gets the priority −n."""
    assert state.noise is not None
    logits, waiting = state.logp if state.spacing is None else state.measure, state.free
    positions, priority = torch.arange(logits.shape[1], device=logits.device), torch.zeros_like(logits)
    penalty = spacing_penalty((0.0, 0.0) if state.spacing is None else state.spacing, positions)
    for turn, noise in enumerate(state.noise.unbind(1)):
        pick = (logits + noise).masked_fill(~waiting, -torch.inf).argmax(-1, keepdim=True)
        picked = waiting & (positions == pick)
        waiting, priority = waiting & ~picked, priority - turn * picked
        logits = logits - penalty[pick[:, 0]] * state.masked * state.masked.gather(1, pick)
    return priority


def two_step_starts(target: Ids, masks: int, seed: int, by_confidence: bool) -> tuple[Start, Start]:
    """The published pair: both keep the same share ρ ~ U(0.2, 0.8) of the predictions, then fill the rest."""
    kept = round(masks * (0.2 + 0.6 * uniforms(seed, 1, "share")[0]))
    start = Start(0, target, seed, schedule=(masks - max(1, min(kept, masks - 1)),))
    first, second = (
        np.full(len(target), sign, np.float32) if by_confidence else uniforms(seed, len(target), name)
        for sign, name in ((1, "first"), (-1, "second"))
    )
    return start._replace(noise=first[None, None]), start._replace(noise=second[None, None])


ROLLOUT_ORDERS = {
    "search": Order(_drawn),
    "random": Order(by_noise),
    "confidence": Order(lambda state: by_noise(state) * state.logp),  # the most confident first, or the least
}
"""By the name of the pairs."""
