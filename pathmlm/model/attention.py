"""Padding-free attention with an exact source cache, registered with transformers.

The backbone is given all of a batch's real tokens as one flat sequence, so its linear layers do no work on padding.
Only the attention function below knows which tokens belong together.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from pathmlm.model.batch import Batch, Tokens

IMPLEMENTATION = "pathmlm"

SourceCache = list[tuple[Tensor, Tensor]]
"""The sources' keys and values, [tokens, heads, head size], once per attention call: ALBERT reuses one module."""


class Slots(NamedTuple):
    """Rows of tokens, as places in the flat sequence. All are [rows, width]."""

    places: Tensor
    real: Tensor
    positions: Tensor

    @classmethod
    def of(cls, tokens: Tokens, start: int | Tensor = 0) -> Self:
        real = tokens.real
        if tokens.padded:
            return cls(torch.arange(real.numel(), device=real.device).view_as(real) + start, real, tokens.positions)
        index = real.flatten().cumsum(0).view_as(real) - 1
        return cls(index.clamp(min=0) + start, real, tokens.positions)


class Gathering:
    """Takes rows of slots out of the flat sequence, without a copy where they stand there just so."""

    def __init__(self, slots: Slots, padded: bool) -> None:
        self.shape, self.places = slots.places.shape, slots.places.flatten()
        self.in_place = not padded and self.places.equal(torch.arange(len(self.places), device=self.places.device))

    def __call__(self, flat: Tensor) -> Tensor:
        """[tokens, heads, head size] to [rows, heads, width, head size]."""
        taken = flat[: len(self.places)] if self.in_place else flat.index_select(0, self.places)
        return taken.unflatten(0, self.shape).transpose(1, 2)


class Block:
    """Rows of queries, and the keys that each row may see. The host reads them here, so that no layer has to wait."""

    def __init__(self, queries: Slots, keys: Slots, padded: bool = False) -> None:
        self.queries, self.keys = queries, keys
        self.query_rows, self.key_rows = Gathering(queries, padded), Gathering(keys, padded)
        self.real = None if padded or queries.real.all() else queries.real.flatten().nonzero()[:, 0]
        self.visible = keys.real[:, None, None, :] if padded or not keys.real.all() else None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, window: int | None, **options: Any) -> Tensor:
        """[tokens, heads, head size] each, to the same for this block's real queries."""
        visible = self.visible
        if window is not None:
            near = (self.queries.positions[:, :, None] - self.keys.positions[:, None, :]).abs() <= window
            near = near | ~self.queries.real[:, :, None]  # a row that sees nothing would give NaN
            visible = (self.keys.real[:, None, :] & near)[:, None]
        rows = self.query_rows(query), self.key_rows(key), self.key_rows(value)
        flat = scaled_dot_product_attention(*rows, attn_mask=visible, **options).transpose(1, 2).flatten(0, 1)
        return flat if self.real is None else flat.index_select(0, self.real)


@dataclass
class Packing:
    """The flat sequence of one pass, and who sees whom in it."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    blocks: list[Block]
    cached: SourceCache | None = None
    """Keys and values that stand before the flat sequence."""
    recorded: SourceCache | None = None
    """Receives the keys and values of this pass's sources, which are its first `source_tokens`."""
    source_tokens: int | None = None
    wanted: Tensor | None = None
    """The places whose final states are read; None for all. A backbone may skip the others' last layer."""
    calls: int = field(default=0, init=False)

    @classmethod
    def separate(cls, tokens: Tokens, record: bool = False) -> Self:
        """Each row sees itself, whole."""
        slots = Slots.of(tokens)
        blocks = [Block(slots, slots)]
        return cls(tokens.ids[slots.real], slots.positions[slots.real], blocks, recorded=[] if record else None)

    @classmethod
    def prefix(cls, batch: Batch, cache: SourceCache | None) -> Self:
        """Sources see themselves; targets see their source and themselves. Cached sources stay out of the pass."""
        source = Slots.of(batch.source)
        start = batch.source.ids.numel() if batch.source.padded else batch.source.lengths.sum()
        target = Slots.of(batch.target, start)._replace(positions=batch.target_positions)
        seen = Slots(*(torch.cat([s[batch.owner], t], dim=1) for s, t in zip(source, target, strict=True)))
        queries = target._replace(places=target.places - start)
        if batch.target.padded:
            positions = (target.positions * target.real).flatten()
            return cls(batch.target.ids.flatten(), positions, [Block(queries, seen, padded=True)], cached=cache)
        ids, positions = batch.target.ids[target.real], target.positions[target.real]
        if cache:
            return cls(ids, positions, [Block(queries, seen)], cached=cache)
        ids = torch.cat([batch.source.ids[source.real], ids])
        positions = torch.cat([source.positions[source.real], positions])
        return cls(ids, positions, [Block(source, source), Block(target, seen)], None, cache, int(start))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, window: int | None = None, **options: Any) -> Tensor:
        """One layer's attention. All are [tokens, heads, head size]."""
        if self.recorded is not None:
            self.recorded.append((key[: self.source_tokens].clone(), value[: self.source_tokens].clone()))
        if self.cached is not None:
            source_key, source_value = self.cached[self.calls]
            key, value = torch.cat([source_key, key]), torch.cat([source_value, value])
            self.calls += 1
        mixed = [block.attend(query, key, value, window, **options) for block in self.blocks]
        return mixed[0] if len(mixed) == 1 else torch.cat(mixed)


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packing: Packing,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """transformers' attention interface: [1, heads, tokens, head size] in, [1, tokens, heads, head size] out."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    window = None if sliding_window is None else sliding_window - 1  # ModernBERT passes its half-width plus one
    return packing.attend(query, key, value, window, dropout_p=dropout, scale=scaling)[None], None


AttentionInterface.register(IMPLEMENTATION, packed_attention)
