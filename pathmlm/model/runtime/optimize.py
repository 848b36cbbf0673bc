"""Rebuilding a model for inference, with the same weights in faster layers."""

import logging
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from pathmlm.errors import InputError, first_line
from pathmlm.model.architectures import PACKED
from pathmlm.model.runtime.fused import fuse_layers
from pathmlm.model.runtime.linear import Int8Linear, PrepackedLinear
from pathmlm.model.runtime.quantising import to_store

log = logging.getLogger(__name__)

AUTOREGRESSIVE = ("bart", "gpt2", "t5")
"""Model types that are known to use their linear layers only by calling them."""
INT8_MODELS = f"an architecture that takes prefix attention or one of {', '.join(AUTOREGRESSIVE)}"

LinearKind = Callable[[Tensor, Tensor | None], nn.Module]
"""Makes a layer of a weight and a bias."""


def optimize(
    model: PreTrainedModel,
    int8: bool = False,
    compiles: bool = False,
    projects: bool = True,
    stored: Mapping[str, Tensor] | None = None,
) -> None:
    """Swap in faster layers, as far as that is known to work. The model can then not be trained, moved or saved.

    Unless it usually `projects` onto its whole vocabulary, the output layer stays, which nearly halves this work.
    `stored` holds its `int8_weights`, if there are any.
    """
    fuse_layers(model)
    on_x86 = model.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if on_x86 and model.dtype == torch.float32 and model.config.model_type in PACKED + AUTOREGRESSIVE and not compiles:
        kind = partial(Int8Linear, stored=stored) if int8 else PrepackedLinear
        if _has_operators(kind, int8):
            replace_linears(model, kind, None if projects else model.get_output_embeddings())
    elif int8:
        raise InputError(f"precision int8 needs an x86 CPU, and {INT8_MODELS}. Use fp32.")


def int8_weights(model: PreTrainedModel, projects: bool) -> dict[str, Tensor]:
    """All that `optimize` would quantise, ready to be stored."""
    if model.config.model_type not in PACKED + AUTOREGRESSIVE:
        raise InputError(f"int8 needs {INT8_MODELS}. Leave it out.")
    fuse_layers(model := deepcopy(model).cpu())
    return to_store(weight for _, weight, _ in _linears(model, None if projects else model.get_output_embeddings()))


def replace_linears(module: nn.Module, kind: LinearKind, kept: nn.Module | None = None) -> None:
    for name, weight, bias in _linears(module, kept):
        module.set_submodule(name, kind(weight, bias))


def _linears(module: nn.Module, kept: nn.Module | None) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    """The name, weight and bias of each linear layer but `kept`."""
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.Linear) and layer is not kept:
            yield name, layer.weight.detach(), layer.bias
        elif isinstance(layer, Conv1D):  # as GPT-2 keeps its weights
            yield name, layer.weight.detach().T.contiguous(), layer.bias


def _has_operators(kind: LinearKind, int8: bool) -> bool:
    """They are private, so another build of torch may lack them or take other arguments."""
    try:
        kind(torch.ones(16, 16), None)(torch.zeros(2, 16))
    except (AttributeError, RuntimeError, TypeError) as error:
        if int8:
            raise InputError(f"this build of torch cannot run int8 ({first_line(error)}). Use fp32.") from error
        log.info("This build of torch has no prepacked linear layers. Using its usual ones, which are slower.")
        return False
    return True
