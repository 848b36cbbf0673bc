"""Rebuilding a model for inference, with the same weights in faster layers."""

import logging

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from pathmlm.errors import InputError, first_line
from pathmlm.model.architectures import PACKED
from pathmlm.model.runtime.fused import fuse_layers
from pathmlm.model.runtime.linear import Int8Linear, PrepackedLinear

log = logging.getLogger(__name__)

AUTOREGRESSIVE = ("bart", "gpt2", "t5")
"""Model types that are known to use their linear layers only by calling them."""


def optimize(model: PreTrainedModel, int8: bool = False, compiles: bool = False, projects: bool = True) -> None:
    """Swap in faster layers, as far as that is known to work. The model can then not be trained, moved or saved.

    Unless it usually `projects` onto its whole vocabulary, the output layer stays, which nearly halves this work.
    """
    fuse_layers(model)
    on_x86 = model.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if on_x86 and model.dtype == torch.float32 and model.config.model_type in PACKED + AUTOREGRESSIVE and not compiles:
        _prepack(model, int8, None if projects else model.get_output_embeddings())
    elif int8:
        raise InputError(
            "precision int8 needs an x86 CPU, and an architecture that takes prefix attention or one of "
            f"{', '.join(AUTOREGRESSIVE)}. Use fp32."
        )


def _prepack(model: PreTrainedModel, int8: bool, kept: nn.Module | None) -> None:
    kind = Int8Linear if int8 else PrepackedLinear
    try:  # the operators are private, so another build of torch may lack them or take other arguments
        kind(torch.ones(16, 16), None)(torch.zeros(2, 16))
    except (AttributeError, RuntimeError, TypeError) as error:
        if int8:
            raise InputError(f"this build of torch cannot run int8 ({first_line(error)}). Use fp32.") from error
        log.info("This build of torch has no prepacked linear layers. Using its usual ones, which are slower.")
    else:
        replace_linears(model, kind, kept)


def replace_linears(module: nn.Module, kind: type[Int8Linear | PrepackedLinear], kept: nn.Module | None = None) -> None:
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.Linear) and layer is not kept:
            module.set_submodule(name, kind(layer.weight.detach(), layer.bias))
        elif isinstance(layer, Conv1D):  # as GPT-2 keeps its weights
            module.set_submodule(name, kind(layer.weight.detach().T.contiguous(), layer.bias))
