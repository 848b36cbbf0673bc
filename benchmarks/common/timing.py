"""Timing rivals in turn, so that a slow moment of the machine meets all of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch


@dataclass
class Times:
    """One value for each round. Ratios are taken round by round."""

    values: np.ndarray

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    def __truediv__(self, other: "Times") -> "Times":
        return Times(self.values / other.values)

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.values.min():{spec}} to {self.values.max():{spec}})"


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def in_turn(rivals: dict[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> dict[str, Times]:
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(warm_up + rounds):
        for name, work in rivals.items():
            start = clock()
            work()
            seconds[name].append(clock() - start)
    return {name: Times(np.array(values[warm_up:])) for name, values in seconds.items()}


def matmul_rate() -> float:
    """The CPU's FLOP/s in a large product: the best of ten, through torch's usual kernel and through oneDNN's."""
    matrix = torch.randn(2048, 2048)
    reordered = matrix.to_mkldnn()
    rivals = {"usual": lambda: matrix @ matrix, "onednn": lambda: torch.nn.functional.linear(reordered, reordered)}
    return 2 * len(matrix) ** 3 / min(times.values.min() for times in in_turn(rivals, 10).values())
