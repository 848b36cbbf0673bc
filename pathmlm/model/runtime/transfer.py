"""Moving tensors between host and device. The way there never waits, and the way back waits once for all."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Nested = TypeVar("Nested")


def map_tensors(function: Callable[[Tensor], object], nested: Nested) -> Nested:
    """Apply a function to every tensor in tuples, lists and dicts."""
    return tree_map_only(Tensor, function, nested)


def from_arrays(nested: Nested) -> Nested:
    return tree_map_only(np.ndarray, torch.from_numpy, nested)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def to_device(nested: Nested, device: torch.device) -> Nested:
    """A copy to a GPU goes through pinned memory. From any other, it may wait for the work that is queued there."""
    if device.type == "cuda":
        return map_tensors(lambda tensor: tensor.pin_memory().to(device, non_blocking=True), nested)
    return nested if device.type == "cpu" else map_tensors(lambda tensor: tensor.to(device), nested)


class Download:
    """Starts one copy of all these tensors to the host. Work that is queued after it does not delay `wait`."""

    def __init__(self, *tensors: Tensor) -> None:
        self.forms = [(tensor.shape, str(tensor.dtype).removeprefix("torch."), tensor.nbytes) for tensor in tensors]
        flat = (tensor.detach().clone(memory_format=torch.contiguous_format).view(-1) for tensor in tensors)
        joined = torch.cat([tensor.view(torch.uint8) for tensor in flat])
        self.bytes = joined.to("cpu", non_blocking=joined.is_cuda)
        self.done = torch.cuda.current_stream(joined.device).record_event() if joined.is_cuda else None

    def wait(self) -> list[np.ndarray]:
        if self.done:
            self.done.synchronize()
        parts = np.split(self.bytes.numpy(), np.cumsum([size for _, _, size in self.forms])[:-1])
        return [
            part.copy().view(dtype).reshape(shape) for part, (shape, dtype, _) in zip(parts, self.forms, strict=True)
        ]


def download(*tensors: Tensor) -> list[np.ndarray]:
    return Download(*tensors).wait()
