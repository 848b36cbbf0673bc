"""Counting, on a CPU, the tensor operations of some work, and those of them that would make the host wait for a GPU."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READS = {"tolist", "numpy", "__array__"}
BLOCKING_COPIES = {"tensor", "new_tensor", "as_tensor"}
SIZED_BY_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "repeat_interleave"}


@dataclass
class Counts:
    operations: int = 0
    waits: list = field(default_factory=list)


class _Functions(TorchFunctionMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        if name in READS or (name in BLOCKING_COPIES and (name == "new_tensor" or "device" in options)):
            self.counts.waits.append(name)
        return function(*arguments, **options)


class _Operators(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        with self:  # in inference mode, an operator such as `item` arrives whole
            if (result := operator.decompose(*arguments, **options or {})) is not NotImplemented:
                return result
        name = operator.overloadpacket.__name__
        by_mask = name in ("index", "index_put", "index_put_") and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        self.counts.operations += 1
        if name in SIZED_BY_VALUES or "unique" in name or by_mask:
            self.counts.waits.append(name)
        return operator(*arguments, **options or {})


@contextmanager
def counted():
    counts = Counts()
    with _Functions(counts), _Operators(counts):
        yield counts
