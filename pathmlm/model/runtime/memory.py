"""How much work a device takes at once: enough tokens to keep it busy, and no more bytes than it can hold.

The bytes are generous estimates in fp32. They depend on the device's total memory and not on what happens to be free,
so the same command makes the same batches every time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import psutil
import torch
from transformers import PreTrainedConfig

from pathmlm.errors import InputError
from pathmlm.model.architectures import PACKED, feed_forward_size

GPU_TOKENS = 2**16
CPU_BYTES = 2**27
"""About 2,000 tokens of a base model. At four times that, a CPU took 45% longer, since new memory is slow to map."""


class Cost(NamedTuple):
    """The tokens and the memory of one pass."""

    tokens: int
    bytes: int

    def times(self, count: int) -> "Cost":
        return Cost(self.tokens * count, self.bytes * count)


class OutOfMemory(InputError, torch.OutOfMemoryError):
    """torch's error, with the setting to lower."""


@cache
def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def batch_limit(cost: Cost, device: torch.device, rows: int | None = None) -> int:
    """How many items of this cost make a batch: `rows`, or else enough to fill the device, as far as they fit it."""
    filling = GPU_TOKENS // max(1, cost.tokens) if device.type == "cuda" else CPU_BYTES // max(1, cost.bytes)
    return max(1, min(rows or filling, _usable(device) // max(1, cost.bytes)))


def search_limit(cost: Cost, device: torch.device) -> int:
    """How many starts to search at once. A CPU takes twice its usual bytes, as a pass and its heads take turns."""
    return batch_limit(cost, device, None if device.type == "cuda" else max(1, 2 * CPU_BYTES // max(1, cost.bytes)))


def check_fit(cost: Cost, device: torch.device, what: str, advice: str) -> None:
    """Refuse work that cannot be split, and that is too large for the device."""
    if cost.bytes > _usable(device):
        raise OutOfMemory(
            f"{what} would need about {cost.bytes / 1e9:.1f} GB at once, and a batch may take "
            f"{_usable(device) / 1e9:.1f} GB on {device}. {advice}"
        )


def logits_at_once(device: torch.device) -> int:
    """How many logits make a chunk: on a CPU 64 MB, or 333 positions of RoBERTa; on an 80 GB GPU 20 times that."""
    return total_memory(device) // 256 if device.type == "cuda" else 2**24


def inference_cost(config: PreTrainedConfig, prefix: bool, source: int, target: int, count: int = 1) -> Cost:
    """The cost of `count` targets behind one source, without gradients."""
    width, length = config.hidden_size, source + target
    queries = target if prefix else length
    activations = 4 * (12 * width + 2 * feed_forward_size(config)) * (count * queries + prefix * source)
    keys = 8 * width * (count * length + prefix * 2 * config.num_hidden_layers * source)
    # Fused attention keeps only a mask. An architecture's own keeps several matrices for each head.
    attention = count * queries * length * (8 if config.model_type in PACKED else 16 * config.num_attention_heads)
    return Cost(max(source, count * queries), activations + keys + attention)


def cost_of_one_more(config: PreTrainedConfig, prefix: bool, source: int, target: int) -> Cost:
    """The cost of a further target behind a source that is there anyway."""
    none, one = (inference_cost(config, prefix, source, target, count) for count in (0, 1))
    return Cost(target if prefix else one.tokens, one.bytes - none.bytes)


def training_bytes(config: PreTrainedConfig, length: int, recomputes: bool) -> int:
    """What one example of this length keeps for the backward pass. A model that `recomputes` keeps one layer's."""
    layer = 4 * length * (14 * config.hidden_size + 3 * feed_forward_size(config))
    layer += length**2 * (8 if config.model_type in PACKED else 16 * config.num_attention_heads)
    inputs = 4 * length * config.hidden_size
    return layer + inputs * config.num_hidden_layers if recomputes else layer * config.num_hidden_layers


@contextmanager
def out_of_memory_advice(advice: str) -> Iterator[None]:
    """Turn a device's running out of memory into a message that says what to lower."""
    try:
        yield
    except RuntimeError as error:
        on_cpu = "DefaultCPUAllocator" in str(error)  # which has no class of its own
        if isinstance(error, OutOfMemory) or not (on_cpu or isinstance(error, torch.OutOfMemoryError)):
            raise
        raise OutOfMemory(f"the device ran out of memory. {advice}") from error


def _usable(device: torch.device) -> int:
    """The other half is left to the weights, to chunks of logits, and to errors in the estimates."""
    return total_memory(device) // 2
