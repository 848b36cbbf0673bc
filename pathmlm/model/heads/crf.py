"""The head that scores neighbouring tokens as a pair, for a conditional random field (Sun et al. 2019)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from pathmlm.model.heads.length import unit

OPTIONS = 16
"""How many of a position's likeliest tokens the field chooses among."""


class Lattice(NamedTuple):
    """The tokens that each position of a target may take."""

    hidden: Tensor  # [rows, width, hidden size]
    options: Tensor  # [rows, width, options]
    source: Tensor
    """[rows, source width], padded with −1."""


class CRFHead(nn.Module):
    """Token a, then token b, scores u(a)ᵀ diag(g) v(b), where g comes from their two hidden states.

    Low rank cannot know every rare name, so three facts about the pair add to that, each with a weight from a, b and
    the states: a repeats b; the source has a just before b; the source has both. Every score starts at zero.
    """

    RANK, FACTS, WIDTH = 64, 3, 128

    def __init__(self, hidden_size: int, embedding_size: int) -> None:
        super().__init__()
        size = self.RANK + self.FACTS
        self.left, self.right = nn.Linear(embedding_size, size), nn.Linear(embedding_size, size)
        self.states, self.gate = nn.Linear(2 * hidden_size, self.WIDTH), nn.Linear(self.WIDTH, size)
        for weight in (*self.right.parameters(), *self.gate.parameters()):
            nn.init.zeros_(weight)
        for weight in self.left.parameters():
            weight.data[self.RANK :] = 0

    def forward(self, lattice: Lattice, embeddings: Tensor) -> Tensor:
        """[rows, width − 1, options, options], given the options' `embeddings`."""
        hidden, embeddings, rank = unit(lattice.hidden), unit(embeddings), self.RANK
        gate = self.gate(gelu(self.states(torch.cat([hidden[:, :-1], hidden[:, 1:]], dim=-1))))[:, :, None]
        left, right = self.left(embeddings[:, :-1]), self.right(embeddings[:, 1:])
        scores = (left[..., :rank] * (1 + gate[..., :rank])) @ right[..., :rank].mT
        weights = (left + 3 * gate)[:, :, :, None, rank:] + right[:, :, None, :, rank:]
        return scores + (weights * _facts(lattice)).sum(-1)


def _facts(lattice: Lattice) -> Tensor:
    """[rows, width − 1, options, options, facts]"""
    options = lattice.options
    places = (options[..., None] == lattice.source[:, None, None]).float()
    copied, found = places[:, :-1, :, :-1] @ places[:, 1:, :, 1:].mT > 0, places.any(-1)
    repeats = options[:, :-1, :, None] == options[:, 1:, None]
    return torch.stack([repeats, copied, found[:, :-1, :, None] & found[:, 1:, None]], dim=-1)
