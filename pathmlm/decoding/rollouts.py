"""Searches that make paths to learn from."""

from collections.abc import Callable

import torch
from torch import Tensor

from pathmlm.decoding.orders import Order, spacing_penalty
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.decoding.state import State
from pathmlm.model.network import Network


class NoisySearch(Search):
    """The model's own decoding, with the kept positions drawn one after another under Gumbel noise."""

    keeps_hidden = True

    def __init__(self, network: Network, steps: int, noise: float) -> None:
        super().__init__(network, Decoding(steps=steps))
        self.noise = noise

    def priority(self, state: State, step: int) -> Tensor:
        logits, waiting, width = state.measure if self.learned else state.logp, state.free, state.free.shape[1]
        penalty = spacing_penalty(state.spacing[0], width)
        positions, priority = torch.arange(width, device=logits.device), torch.zeros_like(logits)
        for turn in range(width):
            gumbel = -(-state.uniforms("pick", step, turn).clamp(min=1e-9).log()).log()
            pick = (logits + self.noise * gumbel).masked_fill(~waiting, -torch.inf).argmax(-1, keepdim=True)
            picked = waiting & (positions == pick)
            waiting, priority = waiting & ~picked, priority - turn * picked
            logits = logits - penalty[pick[:, 0]] * state.fresh * state.fresh.gather(1, pick)
        return priority


class TwoStepSearch(Search):
    """The published roll-out: keep a share ρ ~ U(0.2, 0.8) of the predictions, then fill the rest."""

    def __init__(self, network: Network, priority: Callable[[State], Tensor]) -> None:
        super().__init__(network, Decoding(order="confidence"))
        self.order = Order(priority)

    def schedule(self, state: State, step: int) -> Tensor:
        masks = state.free.sum(-1)
        kept = (masks * (0.2 + 0.6 * state.uniforms("share")[:, 0])).round().long()
        return (masks - kept.clamp(max=masks - 1).clamp(min=1)) * (step == 1)
