"""Whole weights and optimiser state, however a strategy has shared them out. All ranks must make the same calls."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

Moments = dict[str, Tensor]
"""AdamW's `step`, `exp_avg` and `exp_avg_sq` for one parameter."""

LossScale = tuple[float, int]
"""fp16's loss scale, and for how many steps it has held."""


class Shards:
    """For one device, DDP and FSDP. DeepSpeed has a subclass."""

    def __init__(self, trainer: Trainer) -> None:
        self.optimizer: Any = trainer.optimizers[0]
        self.scaler: Any = getattr(trainer.precision_plugin, "scaler", None)

    def weight(self, parameter: Tensor) -> Tensor:
        return whole(parameter.detach())

    def moments(self, parameter: nn.Parameter) -> Moments:
        return {name: whole(value) for name, value in self.optimizer.state.get(parameter, {}).items()}

    def set_moments(self, moments: Mapping[nn.Parameter, Moments]) -> None:
        for parameter, values in moments.items():
            state = {name: value.to(parameter.device, copy=True) for name, value in values.items()}
            if not self.optimizer.defaults["fused"]:
                state["step"] = state["step"].cpu()
            if isinstance(parameter, DTensor):
                for name in ("exp_avg", "exp_avg_sq"):
                    state[name] = distribute_tensor(
                        state[name], parameter.device_mesh, parameter.placements, src_data_rank=None
                    )
            self.optimizer.state[parameter] = state

    def loss_scale(self) -> LossScale | None:
        return self.scaler and (self.scaler.get_scale(), self.scaler.state_dict()["_growth_tracker"])

    def set_loss_scale(self, scale: LossScale) -> None:
        if self.scaler:
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale[0], "_growth_tracker": scale[1]})

    def before_step(self, network: nn.Module, max_norm: float | None) -> None:
        """Clip the gradients."""
        self.norm = whole(torch.nn.utils.clip_grad_norm_(network.parameters(), max_norm or float("inf")))

    def after_step(self) -> Tensor | float:
        """The norm that the gradients had before they were clipped."""
        return self.norm


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
