"""How well a run uses its machine, between one logged step and the next."""

import sys
import time
import warnings

import torch
from lightning.fabric.utilities.throughput import get_available_flops

from pathmlm.data.collate import Batch

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Throughput:
    """Tokens are counted over all ranks, and the rest for this one."""

    def __init__(self, device: torch.device, precision: str) -> None:
        self.device = device
        with warnings.catch_warnings(action="ignore"):  # about a GPU that Lightning's table lacks
            self.peak_flops = get_available_flops(device, DTYPES[precision])
        self.restart()

    def restart(self) -> None:
        self.clock, self.tokens, self.waited, self.flops = time.perf_counter(), 0, 0.0, 0

    def count(self, batch: Batch, forward_flops: int, ends_step: bool) -> None:
        self.flops += 3 * forward_flops  # the backward pass is twice the forward
        self.waited += batch.waited
        self.tokens += batch.step_counts.tokens * ends_step

    def collect(self) -> dict[str, float]:
        """The metrics since the last call. The device must have caught up."""
        seconds = time.perf_counter() - self.clock
        found = {"train/tokens_per_second": self.tokens / seconds, "data_wait": min(1.0, self.waited / seconds)}
        if peak := self._peak_bytes():
            found["peak_memory_gb"] = peak / 1e9
        if self.device.type == "cuda":
            found["tflops"] = self.flops / seconds / 1e12
        if self.peak_flops:
            found["mfu"] = self.flops / seconds / self.peak_flops
        self.restart()
        return found

    def _peak_bytes(self) -> int | None:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        if sys.platform == "win32":
            return None
        from resource import RUSAGE_SELF, getrusage

        return getrusage(RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
