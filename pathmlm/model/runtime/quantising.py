"""Weights in int8, and the names under which a model folder stores them, so that loading need not quantise."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

WITH_VNNI, WITHOUT_VNNI = 127, 63
"""The largest level of a weight. Without VNNI, sums of two products saturate in 16 bits."""


class Quantised(NamedTuple):
    """A linear layer's weights in int8, with each output's scale and sum of weights."""

    levels: Tensor
    scales: Tensor
    sums: Tensor


def quantised(weight: Tensor, largest: int) -> Quantised:
    scales = weight.abs().amax(1).clamp(min=1e-12) / largest
    rounded = (weight / scales[:, None]).round_()
    return Quantised(rounded.to(torch.int8), scales, rounded.sum(1) * scales)


def to_store(weights: Iterable[Tensor]) -> dict[str, Tensor]:
    """The content of a model folder's int8 file. It is for CPUs with VNNI, where int8 can be the default."""
    return {
        name: part
        for weight in weights
        for name, part in zip(_names(weight, WITH_VNNI), quantised(weight, WITH_VNNI), strict=True)
    }


def for_this_cpu(weight: Tensor, stored: Mapping[str, Tensor]) -> Quantised:
    """From `stored`, if that was made from these very weights and suits this CPU. Else they are quantised now."""
    largest = WITH_VNNI if torch.cpu._is_vnni_supported() else WITHOUT_VNNI
    if stored and (names := _names(weight, largest))[0] in stored:
        return Quantised(*(stored[name] for name in names))
    return quantised(weight, largest)


def _names(weight: Tensor, largest: int) -> list[str]:
    """They hold a checksum of the fp32 weights, so that a file which is older than those is never used."""
    row_sums = weight.view(torch.int32).sum(1, dtype=torch.int32)  # exact on any machine, unlike a sum of floats
    checksum = hashlib.sha256(row_sums.numpy().data).hexdigest()[:16]
    return [f"{checksum}.{largest}.{part}" for part in Quantised._fields]
