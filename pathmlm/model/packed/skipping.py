"""Targets that pass through only some of the layers. Their source passes through all, once for all steps and paths."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from pathmlm.model.architectures import layers
from pathmlm.model.packed.attention import PackedAttention


def half_of(total: int) -> int:
    """How many layers targets usually keep where they skip any."""
    return (total + 1) // 2


def layers_to_skip(total: int, kept: int) -> list[int]:
    """The layers that are left when `kept` of them are spread evenly, from the first to the last."""
    return sorted(set(range(total)) - set(np.linspace(total - 1, 0, kept).round().tolist()))


def skip_for_targets(backbone: PreTrainedModel, numbers: Iterable[int]) -> None:
    """Make these layers leave the targets' states as they are."""
    for number in numbers:
        layer = layers(backbone)[number]
        layer.forward = partial(_on_sources, layer.forward)


def _on_sources(
    forward: Callable[..., Tensor], hidden: Tensor, *args: object, packed: PackedAttention, **kwargs: object
) -> Tensor:
    """No target attends in this layer, so the cache holds nothing for it."""
    if packed.cache is not None:
        return hidden
    if not packed.sources_first:
        return forward(hidden, *args, packed=packed, **kwargs)
    sources = packed.groups[0]
    done = forward(hidden[:, : sources.tokens], *args, packed=PackedAttention((sources,)), **kwargs)
    return torch.cat([done, hidden[:, sources.tokens :]], 1)
