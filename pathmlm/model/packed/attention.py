"""Padding-free attention with an exact source cache, registered with transformers.

The backbone is given all of a batch's real tokens as one flat sequence, so its linear layers do no work on padding.
Only the attention function below knows which tokens belong together.
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from pathmlm.model.packed.batch import AttentionGroup, Cache

IMPLEMENTATION = "pathmlm"
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which torch prefers on an H100. It builds a plan for each new shape, and ours rarely recur."""


class PackedAttention:
    """The attention of one pass."""

    def __init__(
        self,
        groups: tuple[AttentionGroup, ...],
        cache: Cache | None = None,
        records: bool = False,
        wanted: Tensor | None = None,
        sources_first: bool = True,
    ) -> None:
        self.groups, self.cache, self.calls = groups, cache, 0
        self.sources_first = sources_first
        """False for packed questions, which see their options."""
        self.recorded: list[Tensor] | None = [] if records else None
        self.wanted = wanted
        """The places whose final states are read; None for all. A backbone may skip the others' last layer."""

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        window: int | None = None,
        dropout: float = 0.0,
        scale: float | None = None,
    ) -> Tensor:
        """One layer's attention. All are [tokens, heads, head size]."""
        if self.recorded is not None:
            source_tokens = self.groups[0].tokens
            self.recorded.append(torch.stack([key[:source_tokens], value[:source_tokens]]))
        if self.cache is not None:
            source_key, source_value = self.cache[self.calls].unbind()
            key, value = torch.cat([source_key, key]), torch.cat([source_value, value])
            self.calls += 1
        precision: AbstractContextManager[object] = nullcontext()
        if value.requires_grad and value.is_cpu and torch.is_autocast_enabled("cpu"):
            precision = torch.autocast("cpu", enabled=False)  # a short row's backward pass is far slower in bf16
            query, key, value = query.float(), key.float(), value.float()
        with sdpa_kernel(KERNELS), precision:
            mixed = [_attend(group, query, key, value, window, dropout, scale) for group in self.groups]
        return mixed[0] if len(mixed) == 1 else torch.cat(mixed)


def _attend(
    group: AttentionGroup,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    window: int | None,
    dropout: float,
    scale: float | None,
) -> Tensor:
    visible = None if group.visible is None else group.visible[:, None, None, :]
    if window is not None:
        at, seen = group.queries.positions[:, None, :, None], group.keys.positions[:, None, None, :]
        near = (seen >= at - window) & (seen <= at + window)
        visible = near if visible is None else near & visible
    rows = group.queries.take(query), group.keys.take(key), group.keys.take(value)
    query, key, value = (states.transpose(1, 2) for states in rows)
    mixed = scaled_dot_product_attention(query, key, value, attn_mask=visible, dropout_p=dropout, scale=scale)
    return group.flatten(mixed.transpose(1, 2))


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed: PackedAttention,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """transformers' attention interface: [1, heads, tokens, head size] in, [1, tokens, heads, head size] out."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    window = None if sliding_window is None else sliding_window - 1  # ModernBERT passes its half-width plus one
    return packed(query, key, value, window, dropout, scaling)[None], None


AttentionInterface.register(IMPLEMENTATION, packed_attention)
