"""The strategies by name, and what each needs of the network."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import FSDPModule, fully_shard, register_fsdp_forward_method

from pathmlm.model import architectures
from pathmlm.model.network import Network
from pathmlm.training.config.trainer import ZERO
from pathmlm.training.distributed.sharding import Shards
from pathmlm.training.distributed.zero import AUTOCAST, Zero, ZeroPrecision, ZeroShards

LAUNCHER = "PATHMLM_LAUNCHER"


class FullySharded(ModelParallelStrategy):
    """FSDP2 over all ranks."""

    def __init__(self, reduce_every_micro_batch: bool) -> None:
        super().__init__()
        self.reduce_every_micro_batch = reduce_every_micro_batch

    @contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        """Lightning runs all of a step's micro-batches but the last in here."""
        assert self.model is not None
        root = next(module for module in self.model.modules() if isinstance(module, FSDPModule))
        root.set_requires_gradient_sync(self.reduce_every_micro_batch)
        yield
        root.set_requires_gradient_sync(True)

    def setup_environment(self) -> None:
        self._data_parallel_size, self._tensor_parallel_size = self.world_size, 1
        super().setup_environment()


def strategy_options(name: str, precision: str, on_cpu: bool, reduce_every_micro_batch: bool) -> dict[str, Any]:
    """The Trainer's `strategy`, with its `precision` or a plugin for it."""
    if name in ZERO:
        strategy = Zero(int(name.split("_")[2]), name.endswith("offload"), precision, on_cpu, reduce_every_micro_batch)
        return {"strategy": strategy, "precision": None, "plugins": [ZeroPrecision(precision)]}  # type: ignore[arg-type]
    options: dict[str, Any] = {
        "strategy": FullySharded(reduce_every_micro_batch) if name == "fsdp" else name,
        "precision": precision,
        "plugins": [],
    }
    if precision == "16-mixed":  # by name, Lightning would refuse it under FSDP, and turn it into bf16 on a CPU
        device = "cpu" if on_cpu else "cuda"
        options |= {"precision": None, "plugins": [MixedPrecision("16-mixed", device, torch.amp.GradScaler(device))]}
    return options


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The run's arithmetic, for passes that the strategy does not make."""
    dtype = getattr(torch, AUTOCAST[precision]) if precision in AUTOCAST else None
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def splits_weights(trainer: Trainer) -> bool:
    """Whether a pass needs all ranks to make it together."""
    return isinstance(trainer.strategy, FullySharded) or getattr(trainer.strategy, "zero_stage_3", False)


def shard(network: Network, trainer: Trainer) -> None:
    if isinstance(trainer.strategy, FullySharded):
        mesh = trainer.strategy.device_mesh["data_parallel"]
        # The tied embeddings and the heads stay in the root, so a pass gathers them once however often it uses them.
        for module in [*architectures.all_layers(network.backbone.base_model), network]:
            fully_shard(module, mesh=mesh, reshard_after_forward=True)
        for name in network.OTHER_PASSES:
            register_fsdp_forward_method(network, name)
    elif splits_weights(trainer):
        network.chunks_logits = False  # ZeRO-3 gathers at each call of a module, and ranks differ in their chunks


def shards_of(trainer: Trainer) -> Shards:
    return ZeroShards(trainer) if isinstance(trainer.strategy, Zero) else Shards(trainer)


def follow_launcher(trainer: Trainer) -> None:
    """Where rank zero starts the other ranks, they exit when it dies. Under NCCL they would wait for half an hour."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    if not isinstance(environment, LightningEnvironment):
        return
    if not environment.creates_processes_externally:
        os.environ[LAUNCHER] = str(os.getpid())
    elif launcher := os.environ.get(LAUNCHER):

        def watch() -> None:
            while os.getppid() == int(launcher):
                time.sleep(1)
            os._exit(1)

        if trainer.local_rank > 0:
            threading.Thread(target=watch, daemon=True).start()
