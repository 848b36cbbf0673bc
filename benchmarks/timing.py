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


def matmul_rate(device: str, dtype: torch.dtype) -> float:
    """FLOP/s of a large product: the best of ten, through torch's usual kernel and, on a CPU, through oneDNN's."""
    size = 8192 if device == "cuda" else 2048
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    rivals = {"usual": lambda: matrix @ matrix}
    if device == "cpu":
        reordered = matrix.to_mkldnn()
        rivals["onednn"] = lambda: torch.nn.functional.linear(reordered, reordered)
    return 2 * size**3 / min(times.values.min() for times in in_turn(rivals, 10).values())


def linear_flops(config: object, tokens: int, logits: int) -> float:
    """Of a forward pass's linear layers over `tokens`, with the output head at `logits` positions."""
    width, gated = config.hidden_size, config.model_type == "modernbert"
    layer = 4 * width**2 + (2 + gated) * width * config.intermediate_size
    return 2 * (tokens * config.num_hidden_layers * layer + logits * width * (width + config.vocab_size))
