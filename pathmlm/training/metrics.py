"""Metrics as ratios of sums over micro-batches and ranks. The sums stay on the device until they are logged."""

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor


class MetricSums:
    """Every rank must add to the same names between two calls of `collect`."""

    def __init__(self) -> None:
        self._sums: dict[str, list[Tensor | float]] = {}

    def add(self, name: str, total: Tensor | float, count: Tensor | float) -> None:
        new = [value.detach().float() if isinstance(value, Tensor) else float(value) for value in (total, count)]
        self._sums[name] = [a + b for a, b in zip(self._sums[name], new, strict=True)] if name in self._sums else new

    def clear(self) -> None:
        self._sums = {}

    def collect(self, strategy: Strategy) -> dict[str, float]:
        """Each total over its count, leaving out those that counted nothing. Starts afresh."""
        names, sums, device = sorted(self._sums), self._sums, strategy.root_device
        self.clear()
        if not names:
            return {}
        values = [value for name in names for value in sums[name]]
        flat = [v.to(device).reshape(()) if isinstance(v, Tensor) else torch.full((), v, device=device) for v in values]
        table = strategy.reduce(torch.stack(flat).view(-1, 2), reduce_op="sum")
        return {name: total / count for name, (total, count) in zip(names, table.tolist(), strict=True) if count}
