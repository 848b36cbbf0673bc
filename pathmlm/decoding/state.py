"""The states that the search moves through."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pathmlm.model.batch import Ids, Tokens, pad
from pathmlm.randomness import rng_at


class Start(NamedTuple):
    """A target with masks to fill. Its paths compete only with each other."""

    owner: int
    """The row of its source."""
    target: Ids
    seed: int


@dataclass
class State:
    """One row per path. Tensors are [rows] or [rows, width]."""

    start: Tensor
    """Which `Start` the row came from. Rows are sorted by it, the best first."""
    parent: Tensor
    """Its row in the step before."""
    seed: Tensor
    lengths: Tensor
    tokens: Tensor
    free: Tensor
    """The positions that were masks at the start. All others are given."""
    fresh: Tensor
    """The positions that this step fills."""
    logp: Tensor
    """The log-probability that each token had when it was last predicted; 0 where it is given."""
    measure: Tensor
    """What the order measured about that prediction, if anything."""
    priority: Tensor
    """The order's verdict on the filled state."""
    hidden: Tensor
    """The last pass's hidden states where they are needed, [rows, width, hidden size or 0]."""
    spacing: Tensor
    """[rows, 2]: the order head's penalties beside a token that is kept in the same step."""

    @classmethod
    def of(cls, starts: Sequence[Start], mask_id: int, device: torch.device, width: int | None = None) -> Self:
        target = Tokens.of([start.target for start in starts], device)
        if width:
            target.ids = torch.nn.functional.pad(target.ids, (0, width - target.ids.shape[1]))
        free = (target.ids == mask_id) & target.real
        rows, zeros = torch.arange(len(starts), device=device), torch.zeros(free.shape, device=device)
        seed = torch.tensor([start.seed for start in starts], device=device)
        hidden, spacing = zeros[:, :, None][:, :, :0], zeros.new_zeros(len(starts), 2)
        return cls(rows, rows, seed, target.lengths, target.ids, free, free, zeros, zeros, zeros, hidden, spacing)

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @property
    def rank(self) -> Tensor:
        """Each row's place among the rows of its start."""
        return torch.arange(len(self), device=self.start.device) - torch.searchsorted(self.start, self.start)

    def uniforms(self, *purpose: int | str, per_path: bool = True) -> Tensor:
        """[rows, width] random numbers in [0, 1) that do not depend on the other starts in the batch."""
        ranks = self.rank.tolist() if per_path else [0] * len(self)
        width = self.tokens.shape[1]  # a wider draw only adds numbers at the end
        draws = [
            rng_at(seed, rank, *purpose).random(width, "f")
            for seed, rank in zip(self.seed.tolist(), ranks, strict=True)
        ]
        return pad([draw.tolist() for draw in draws], torch.float).to(self.tokens.device)
