"""Re-mask sets of a given size with a low summed priority.

Both kinds take `priority` [rows, width], infinite where a position may not be re-masked, and `size` [rows]. They give
`sets` [rows, k, width], the greedy one first, and `valid` [rows, k], since a short row has fewer than k.
"""

import heapq
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor


def swap(priority: Tensor, size: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The greedy set and its k − 1 cheapest one-for-one swaps across the boundary (Xiao et al.)."""
    values, order = priority.sort(stable=True)
    rank, size = order.argsort()[:, None, :], size[:, None]
    greedy = rank < size[:, :, None]
    reach = torch.arange(k - 1, device=priority.device)
    leaving = size - 1 - reach.repeat_interleave(k - 1)  # ranks, [rows, (k - 1)²]
    joining = size + reach.repeat(k - 1)
    last = priority.shape[1] - 1
    cost = values.gather(1, joining.clamp(max=last)) - values.gather(1, leaving.clamp(min=0))
    cost, best = cost.masked_fill((leaving < 0) | (joining > last), torch.inf).sort(stable=True)
    cost, best = cost[:, : k - 1], best[:, : k - 1]
    flipped = (rank == leaving.gather(1, best)[:, :, None]) | (rank == joining.gather(1, best)[:, :, None])
    valid = torch.cat([torch.ones_like(size, dtype=torch.bool), cost.isfinite()], dim=1)
    return torch.cat([greedy, greedy ^ flipped], dim=1), valid


def exact(priority: Tensor, size: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The true k best sets."""
    values, order = priority.cpu().sort(stable=True)
    sets = torch.zeros(len(priority), k, priority.shape[1], dtype=torch.bool)
    valid = torch.zeros(len(priority), k, dtype=torch.bool)
    for row, count in enumerate(size.tolist()):
        ascending = values[row][values[row] < torch.inf].tolist()
        for slot, ranks in enumerate(islice(_subsets_by_sum(ascending, count), k)):
            sets[row, slot, order[row, list(ranks)]] = True
            valid[row, slot] = True
    return sets.to(priority.device), valid.to(priority.device)


def _subsets_by_sum(ascending: list[float], size: int) -> Iterator[tuple[int, ...]]:
    """Best first: every subset is reached from a cheaper one by moving one member up to the next free place."""
    first = tuple(range(size))
    heap, seen = [(0.0, first)], {first}
    while heap:
        cost, subset = heapq.heappop(heap)
        yield subset
        for i, (member, above) in enumerate(zip(subset, (*subset[1:], len(ascending)), strict=False)):
            if member + 1 < above and (moved := (*subset[:i], member + 1, *subset[i + 1 :])) not in seen:
                seen.add(moved)
                heapq.heappush(heap, (cost + ascending[member + 1] - ascending[member], moved))


PROPOSALS: dict[str, Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]] = {"swap": swap, "exact": exact}
