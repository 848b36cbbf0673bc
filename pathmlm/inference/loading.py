"""Opening a model for inference, on one device or several."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from pathmlm.errors import InputError, first_line, unknown
from pathmlm.inference.devices import Executor, process_pool
from pathmlm.model.io.checkpoint import load_any, stored_usage
from pathmlm.model.io.folder import fingerprint, stored_int8
from pathmlm.model.network import Network
from pathmlm.model.runtime.memory import out_of_memory_advice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}
PRECISIONS = ("auto", *DTYPES)


@dataclass(frozen=True)
class Placement:
    """Where a model runs, and in what arithmetic. Nothing is left as `auto`."""

    device: torch.device
    precision: str
    compile: bool = False
    devices: int = 1

    def identity(self, settings: Any, *others: object) -> str:
        """All that unfinished work must share with a command that continues it. Devices and batch size may differ."""
        return repr([self.precision, self.compile, replace(settings, batch_size=None), *others])


def choose_placement(
    device: str | torch.device, precision: str, compile: bool = False, devices: int = 1, model: str | None = None
) -> Placement:
    """Check the settings. `auto` is a GPU where there is one; bf16 on a GPU that has it; int8 if the `model` says."""
    if precision not in PRECISIONS:
        raise InputError(unknown("precision", precision, PRECISIONS))
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and precision != "int8" else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use device '{device}': {first_line(error)[:120]}. Try cpu or cuda.") from error
    device = torch.device(device)
    most = torch.cuda.device_count() if device.type == "cuda" else 256
    if devices != 1 and (not 1 <= devices <= most or device.index is not None):
        raise InputError(f"--devices takes 1 to {most} here, with a --device that has no index, such as {device.type}.")
    if precision == "auto" and model and not compile and int8_is_faster(device) and stored_usage(model).int8:
        precision = "int8"
    return Placement(device, default_precision(device) if precision == "auto" else precision, compile, devices)


def int8_is_faster(device: torch.device) -> bool:
    """Without VNNI it depends on the CPU's number of integer multipliers, and weights keep only seven bits."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported()


def default_precision(device: torch.device) -> str:
    return "bf16" if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


def open_network(model: str, placement: Placement, device: str | None = None, identified: bool = False) -> Network:
    """Open a model for inference, on the placement's device or another. If `identified`, it gets its `fingerprint`."""
    network = load_any(model, DTYPES[placement.precision])
    network.fingerprint = fingerprint(network) if identified else ""
    if placement.compile and (not network.packed or placement.precision == "int8"):
        raise InputError("compile needs an architecture that takes prefix attention, in fp32 or bf16. Leave it out.")
    network.compiles = placement.compile
    int8 = placement.precision == "int8"
    with out_of_memory_advice("Free its memory, or set precision to bf16."):
        return network.to(device or placement.device).optimized(int8, stored_int8(network) if int8 else None)


@contextmanager
def open_executor(model: str, placement: Placement, identified: bool) -> Iterator[Executor]:
    if placement.devices == 1:
        yield Executor(open_network(model, placement, identified=identified))
        return
    devices = [f"cuda:{i}" if placement.device.type == "cuda" else "cpu" for i in range(placement.devices)]
    network = open_network(model, placement, "cpu", identified)
    with process_pool(network, partial(open_network, model, placement), devices) as executor:
        yield executor
