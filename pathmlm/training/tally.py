"""Metrics as ratios of sums over micro-batches and ranks."""

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor


class Tally:
    """Every rank must add to the same names between two calls of `collect`."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}

    def add(self, name: str, total: Tensor | float, count: Tensor | float) -> None:
        pair = torch.stack([torch.as_tensor(value).detach().float().cpu() for value in (total, count)])
        self._sums[name] = self._sums.get(name, 0) + pair

    def collect(self, strategy: Strategy) -> dict[str, float]:
        """Each total over its count, leaving out those that counted nothing. Starts afresh."""
        names, sums, self._sums = sorted(self._sums), self._sums, {}
        if not names:
            return {}
        table = strategy.reduce(torch.stack([sums[name] for name in names]).to(strategy.root_device), reduce_op="sum")
        return {name: total / count for name, (total, count) in zip(names, table.tolist(), strict=True) if count}
