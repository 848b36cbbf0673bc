"""How long a rank waits for the others."""

from datetime import timedelta

import torch
from lightning import Trainer
from torch.distributed import ProcessGroup, distributed_c10d

from pathmlm.errors import InputError, first_line

PATIENT = timedelta(days=365)

CONNECTING = timedelta(minutes=3)
_patient: list[ProcessGroup] = []
_barriers: dict[object, ProcessGroup] = {}
"""By the default group that each was made under."""


def host_group() -> ProcessGroup:
    """A group of all ranks' hosts, over gloo. All ranks must call this at about the same time."""
    try:
        return torch.distributed.new_group(backend="gloo", timeout=CONNECTING)
    except RuntimeError as error:
        raise InputError(
            f"the ranks' hosts cannot connect to each other: {first_line(error)[:200]}\nSet GLOO_SOCKET_IFNAME to the "
            "network interface that joins the nodes, as NCCL_SOCKET_IFNAME is for the GPUs."
        ) from error


def patient_group() -> ProcessGroup:
    """A `host_group` whose collectives never time out. A `recv` still would, unless it waits with `PATIENT`."""
    _patient.append(host_group())
    _patient[-1].set_timeout(PATIENT)
    return _patient[-1]


def wait_for_all_ranks(trainer: Trainer) -> None:
    """A barrier for work that ranks may finish hours apart. The first call connects them, and must come sooner."""
    if trainer.world_size > 1:
        if (world := torch.distributed.group.WORLD) not in _barriers:
            _barriers[world] = patient_group()
        torch.distributed.barrier(_barriers[world])


def set_timeout(minutes: float) -> None:
    """Set the timeout of all other groups. FSDP and DeepSpeed make their own, which would keep torch's default."""
    for group in list(distributed_c10d._world.pg_map):
        if group not in _patient:
            group.set_timeout(timedelta(minutes=minutes))


def is_timeout(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "timed out" in str(error).lower()
