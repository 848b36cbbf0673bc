"""How long a rank waits for the others."""

from datetime import timedelta

import torch
from lightning import Trainer
from torch.distributed import ProcessGroup, distributed_c10d

PATIENT = timedelta(days=365)

_patient: list[ProcessGroup] = []


def patient_group() -> ProcessGroup:
    """A group of all ranks' hosts that never times out. All ranks must call this."""
    _patient.append(torch.distributed.new_group(backend="gloo", timeout=PATIENT))
    return _patient[-1]


def wait_for_all_ranks(trainer: Trainer) -> None:
    """A barrier for work that ranks may finish hours apart."""
    if trainer.world_size > 1:
        torch.distributed.barrier(patient_group())


def set_timeout(minutes: float) -> None:
    """Set the timeout of all other groups. FSDP and DeepSpeed make their own, which would keep torch's default."""
    for group in list(distributed_c10d._world.pg_map):
        if group not in _patient:
            distributed_c10d._set_pg_timeout(timedelta(minutes=minutes), group)


def is_timeout(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "timed out" in str(error).lower()
