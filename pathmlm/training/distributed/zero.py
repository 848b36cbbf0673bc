"""DeepSpeed's ZeRO, on GPUs and on CPU ranks, with the same arithmetic and checkpoints as every other strategy.

Weights stay in fp32 under autocast. DeepSpeed's own bf16 and fp16 would round the heads and the rotary frequencies.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.plugins import DeepSpeedPrecision
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import Tensor, nn
from torch.nn.functional import pad

from pathmlm.errors import optional_import
from pathmlm.training.distributed.sharding import LossScale, Moments, Shards

AUTOCAST = {"bf16-mixed": "bfloat16", "16-mixed": "float16"}
BUCKET = 2**24
"""Values that are exchanged at once. DeepSpeed's own two buckets would take 2 GB each."""
MOMENTS = ("exp_avg", "exp_avg_sq")
FIRST_SCALE, GROWTH_INTERVAL = 2.0**16, 2000  # torch.amp.GradScaler's


class ZeroPrecision(DeepSpeedPrecision):
    def convert_input(self, data: object) -> object:
        """A batch has nothing to cast, and Lightning would copy it."""
        return data

    def backward(self, tensor: Tensor, model: LightningModule, *_: object, **__: object) -> None:  # type: ignore[override]
        strategy = model.trainer.strategy
        assert isinstance(strategy, Zero)
        strategy.engine_backward(tensor)


class Zero(DeepSpeedStrategy):
    """Lightning's strategy refuses a CPU; DeepSpeed does not."""

    def __init__(self, stage: int, offload: bool, precision: str, on_cpu: bool, reduce_every_micro_batch: bool) -> None:
        if on_cpu:
            os.environ["DS_ACCELERATOR"] = "cpu"
        self.deepspeed = optional_import("deepspeed", "deepspeed")
        zero: dict[str, Any] = {"stage": stage, "reduce_bucket_size": BUCKET, "allgather_bucket_size": BUCKET}
        if offload:
            zero["offload_optimizer"] = {"device": "cpu"}
        if offload and stage == 3:
            zero["offload_param"] = {"device": "cpu"}
        config = {
            "train_micro_batch_size_per_gpu": 1,  # only for DeepSpeed's own throughput figure
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW needs no compiler
        }
        if precision in AUTOCAST:
            config["torch_autocast"] = {
                "enabled": True,
                "dtype": AUTOCAST[precision],
                "lower_precision_safe_modules": [],
            }
        super().__init__(config=config, logging_level=logging.ERROR)
        self.on_cpu, self.coalesces = on_cpu, stage > 1 and not reduce_every_micro_batch  # stage 1 always does
        self.coalescing: ExitStack | None = None
        self.accumulating = False

    @property
    def handles_gradient_accumulation(self) -> bool:
        """When gradients are exchanged once a step, Lightning accumulates them, and DeepSpeed sees steps of one."""
        return not self.coalesces

    @contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        """Where Lightning accumulates, it runs all of a step's micro-batches but the last in here."""
        if self.coalescing is None:
            self.coalescing = ExitStack()
            self.coalescing.enter_context(self.model.coalesce_grad_reduction())  # type: ignore[union-attr, operator]
        self.accumulating = True
        yield
        self.accumulating = False

    def engine_backward(self, loss: Tensor) -> None:
        """Lightning has already divided the loss by the accumulation."""
        self.model.backward(loss, scale_wrt_gas=False)  # type: ignore[union-attr, operator]
        if self.coalescing and not self.accumulating:
            self.coalescing.close()  # which exchanges the step's gradients
            self.coalescing = None

    def setup_environment(self) -> None:
        DDPStrategy.setup_environment(self)

    def setup_distributed(self) -> None:
        if self.on_cpu:
            self.set_world_ranks()
            self._set_node_environment_variables()
            DDPStrategy.setup_distributed(self)
            # Its shared-memory all-reduce would be compiled at every start, and serves one machine only.
            self.deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
            self._init_deepspeed_distributed()
        else:
            super().setup_distributed()

    @property
    def root_device(self) -> torch.device:
        return torch.device("cpu", 0) if self.on_cpu else super().root_device

    @contextmanager
    def model_sharded_context(self) -> Iterator[None]:
        """The network exists already."""
        yield

    def _format_config(self) -> None:
        self._format_batch_size_and_grad_accum_config()
        if self.coalesces and isinstance(self.config, dict):
            self.config["gradient_accumulation_steps"] = 1


class ZeroShards(Shards):
    """ZeRO keeps one flat partition for each parameter group, and maps parameters into it."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        self.access, self.world_size = optional_import("deepspeed.utils", "deepspeed"), trainer.world_size
        self.device = trainer.strategy.root_device
        self.stage_3 = hasattr(self.optimizer, "fp32_partitioned_groups_flat")
        self.flats = getattr(
            self.optimizer, "fp32_partitioned_groups_flat" if self.stage_3 else "single_partition_of_fp32_groups"
        )
        # AdamW would make its state in the first step, but DeepSpeed then maps only the first group's.
        self.state = self.optimizer.optimizer.state
        for flat in self.flats:
            self.state[flat] = {"step": flat.new_zeros(())} | {name: torch.zeros_like(flat) for name in MOMENTS}
        if not self.stage_3:
            self.optimizer._lazy_init_hp_params_optimizer_state()
        self.scale: LossScale | None = None
        if trainer.precision == "16-mixed":
            # Under autocast DeepSpeed would clip scaled gradients, and let the ranks' scales drift apart.
            self.optimizer.torch_autocast_gradscaler, self.scale = None, (FIRST_SCALE, 0)
            self.set_loss_scale(self.scale)

    def weight(self, parameter: Tensor) -> Tensor:
        if not hasattr(parameter, "ds_tensor"):
            return parameter.detach()
        # DeepSpeed's own gathering fails on a parameter that it is prefetching.
        zero: Any = parameter
        own = zero.ds_tensor.detach().to(self.device)
        parts = [torch.empty_like(own) for _ in range(self.world_size)]
        torch.distributed.all_gather(parts, own)
        return torch.cat(parts)[: zero.ds_numel].view(zero.ds_shape)

    def moments(self, parameter: nn.Parameter) -> Moments:
        whole = {name: self.access.safe_get_full_optimizer_state(parameter, name) for name in MOMENTS}
        return {"step": self.state[self.flats[0]]["step"]} | whole

    def set_moments(self, moments: Mapping[nn.Parameter, Moments]) -> None:
        for flat in self.flats:
            self.state[flat]["step"].fill_(max((float(values["step"]) for values in moments.values()), default=0))
        for parameter, values in moments.items():
            for name in MOMENTS:
                if self.stage_3:  # its setter for whole values fails where the ranks do not divide the size
                    flat = pad(values[name].flatten(), (0, -values[name].numel() % self.world_size))
                    own = flat.chunk(self.world_size)[torch.distributed.get_rank()]
                    self.access.safe_set_local_optimizer_state(parameter, own, name)
                else:
                    self.access.safe_set_full_optimizer_state(parameter, values[name], name)

    def loss_scale(self) -> LossScale | None:
        return self.scale

    def set_loss_scale(self, scale: LossScale) -> None:
        if self.scale:
            self.scale = scale
            self.optimizer.override_loss_scale(scale[0])

    def before_step(self, network: nn.Module, max_norm: float | None) -> None:
        """DeepSpeed clips."""

    def after_step(self) -> Tensor | float:
        overflowed = self.optimizer.overflow
        if self.scale:
            scale, held = self.scale[0], self.scale[1] + 1
            grown = (scale * 2, 0) if held == GROWTH_INTERVAL else (scale, held)
            self.set_loss_scale((scale / 2, 0) if overflowed else grown)
        return float("inf") if overflowed else self.optimizer._global_grad_norm
