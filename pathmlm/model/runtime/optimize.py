"""Rebuilding a network for inference, with the same weights in faster layers."""

import logging

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from pathmlm.errors import InputError, first_line
from pathmlm.model.network import Network
from pathmlm.model.runtime.fused import fuse_layers
from pathmlm.model.runtime.int8 import Int8Linear
from pathmlm.model.runtime.prepacked import PrepackedLinear

log = logging.getLogger(__name__)

AUTOREGRESSIVE = ("bart", "gpt2", "t5")
"""Model types that are known to use their linear layers only by calling them."""


def optimize(network: Network, int8: bool = False) -> Network:
    """In place, as far as it is known to work. The network can then no longer be trained, moved or saved."""
    fuse_layers(network.backbone)
    is_known = network.packed or network.backbone.config.model_type in AUTOREGRESSIVE
    suits = is_known and _is_fp32_on_x86(network.backbone) and not network.compiles
    if int8 and not suits:
        raise InputError(
            "precision int8 needs an x86 CPU, and an architecture that takes prefix attention or one of "
            f"{', '.join(AUTOREGRESSIVE)}. Use fp32."
        )
    if suits:
        _prepack(network.backbone, int8)
    return network


def optimize_baseline(model: PreTrainedModel) -> None:
    """The same linear layers for a model that another library runs."""
    if model.config.model_type in AUTOREGRESSIVE and _is_fp32_on_x86(model):
        _prepack(model, int8=False)


def _is_fp32_on_x86(model: PreTrainedModel) -> bool:
    on_x86 = model.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and model.dtype == torch.float32


def _prepack(model: PreTrainedModel, int8: bool) -> None:
    kind = Int8Linear if int8 else PrepackedLinear
    try:  # the operators are private, so another build of torch may lack them or take other arguments
        kind(torch.ones(16, 16), None)(torch.zeros(2, 16))
    except (AttributeError, RuntimeError, TypeError) as error:
        if int8:
            raise InputError(f"this build of torch cannot run int8 ({first_line(error)}). Use fp32.") from error
        log.info("This build of torch has no prepacked linear layers. Using its usual ones, which are slower.")
    else:
        replace_linears(model, kind)


def replace_linears(module: nn.Module, kind: type[Int8Linear | PrepackedLinear]) -> None:
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, kind(layer.weight.detach(), layer.bias))
        elif isinstance(layer, Conv1D):  # as GPT-2 keeps its weights
            module.set_submodule(name, kind(layer.weight.detach().T.contiguous(), layer.bias))
