"""Re-mask sets of a given size, for a path to branch into.

Both kinds take `priority` [rows, width], infinite where a position may not be re-masked, and `size` [rows]. They give
`sets` [rows, at most k, width], the greedy one first, and `valid` [rows, at most k], since a short row has fewer.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


def swap(priority: Tensor, size: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The greedy set and its k − 1 cheapest one-for-one swaps across the boundary (Xiao et al.)."""
    values, order = priority.sort(stable=True)
    rank, size, last = order.argsort()[:, None, :], size[:, None], priority.shape[1] - 1
    greedy, one = rank < size[:, :, None], torch.ones_like(size, dtype=torch.bool)
    if k == 1:
        return greedy, one
    # No swap reaches further from the boundary than there are swaps to find, or than the target is long.
    reach = torch.arange(min(k - 1, last), device=priority.device)
    leaving, joining = size - 1 - reach, size + reach  # ranks
    gained = values.gather(1, joining.clamp(max=last)).masked_fill(joining > last, torch.inf)
    lost = values.gather(1, leaving.clamp(min=0)).masked_fill(leaving < 0, -torch.inf)
    cost, best = (gained[:, None, :] - lost[:, :, None]).flatten(1).sort(stable=True)
    cost, best = cost[:, : k - 1], best[:, : k - 1]
    leaving, joining = leaving.gather(1, best // len(reach)), joining.gather(1, best % len(reach))
    flipped = (rank == leaving[:, :, None]) | (rank == joining[:, :, None])
    return torch.cat([greedy, greedy ^ flipped], dim=1), torch.cat([one, cost.isfinite()], dim=1)


def windows(priority: Tensor, size: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The greedy set, and k − 1 unbroken stretches from start to end, so that a whole clause is written anew."""
    greedy, movable = swap(priority, size, 1)[0], priority.isfinite()
    shares = torch.arange(k - 1, device=priority.device) / max(1, k - 2)
    starts = (shares * (movable.sum(-1) - size)[:, None]).round()
    offsets = (movable.cumsum(-1) - 1)[:, None] - starts[:, :, None]
    sets = torch.cat([greedy, (offsets >= 0) & (offsets < size[:, None, None]) & movable[:, None]], dim=1)
    return sets, torch.ones_like(sets[:, :, 0])


class Proposals(NamedTuple):
    propose: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]
    available: Callable[[int, int], int]
    """How many sets there can be, given the number of positions and the size."""


PROPOSALS = {
    "swap": Proposals(swap, lambda n, size: 1 + size * (n - size)),
    "windows": Proposals(windows, lambda n, size: 2 + n - size),
}
