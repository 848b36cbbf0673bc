"""Re-mask sets of a given size, for a path to branch into.

All kinds take `priority` [rows, width], infinite where a position may not be re-masked, and `size` [rows]. They give
`sets` [rows, at most k, width], the greedy one first, and `valid` [rows, at most k], since a short row has fewer.
"""

from collections.abc import Callable
from math import comb
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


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


def exact(priority: Tensor, size: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The true k best sets.

    Go through the positions from the lowest priority up, and take or skip each. A partial set is valued as if it were
    completed greedily, which is its best completion, so keeping the k best partial sets loses none of the k best.
    """
    values, order = priority.sort(stable=True)
    width, slots = priority.shape[1], torch.arange(k, device=priority.device)
    values = pad(values, (0, 1), value=torch.inf)
    # The k best differ from the greedy set only within k − 1 ranks of its boundary.
    window = min(width, 2 * (k - 1))
    begin = (size - (k - 1)).clamp(min=0).clamp(max=width - window)[:, None]
    ranks = torch.arange(width, device=priority.device)
    sets = (ranks < begin)[:, None].expand(-1, k, -1)
    needed = (size[:, None] - begin).expand(-1, k)
    cost = torch.zeros_like(needed, dtype=values.dtype).masked_fill(slots > 0, torch.inf)  # over the greedy set's
    for offset in range(window):
        rank = begin + offset
        detour = values.gather(1, (rank + needed).clamp(max=width)) - values.gather(1, rank)
        taking, skipping = cost.masked_fill(needed <= 0, torch.inf), cost + detour.where(needed > 0, 0)
        options = torch.stack([taking, skipping], dim=2).flatten(1)
        chosen = options.argsort(stable=True)[:, :k].sort().values  # in their order so far, which settles ties
        parent, taken = chosen // 2, chosen % 2 == 0
        cost, needed = options.gather(1, chosen), needed.gather(1, parent) - taken.long()
        sets = sets.take_along_dim(parent[:, :, None], 1) | (taken[:, :, None] & (ranks == rank)[:, None])
    cost, best = cost.sort(stable=True)
    return sets.take_along_dim(best[:, :, None], 1).take_along_dim(order.argsort()[:, None], 2), cost.isfinite()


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
    "exact": Proposals(exact, comb),
    "windows": Proposals(windows, lambda n, size: 2 + n - size),
}
