"""The input of one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

Ids = tuple[int, ...]


def pad(rows: Sequence[Sequence[float]], dtype: torch.dtype = torch.long) -> Tensor:
    """[rows, longest], filled with zeros on the right."""
    width = max(map(len, rows), default=0)
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], dtype=dtype).view(len(rows), width)


@dataclass
class Tokens:
    """Token sequences, padded on the right. The padding's value is never read."""

    ids: Tensor  # [rows, width]
    lengths: Tensor  # [rows]
    padded: bool = False
    """Whether the padding goes through the layers too, so that no shape depends on the lengths."""

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]], device: torch.device | None = None) -> Self:
        return cls(pad(rows).to(device), torch.tensor([len(row) for row in rows], dtype=torch.long, device=device))

    @property
    def positions(self) -> Tensor:
        """[rows, width]: 0, 1, 2, ... in every row."""
        return torch.arange(self.ids.shape[1], device=self.ids.device).expand_as(self.ids)

    @property
    def real(self) -> Tensor:
        """[rows, width]: true where there is a token."""
        return self.positions < self.lengths[:, None]

    def laid_out(self, states: Tensor) -> Tensor:
        """[tokens that went through the layers, size] to [rows, width, size]."""
        if self.padded:
            return states.unflatten(0, self.ids.shape)
        return states.new_zeros(*self.ids.shape, states.shape[1]).index_put_((self.real,), states)


@dataclass
class Batch:
    """Sources and targets. Any number of targets may follow one source, which is then encoded once."""

    source: Tokens
    target: Tokens
    owner: Tensor  # [targets]: the row in `source` of each target

    @classmethod
    def of(cls, sources: Sequence[Ids], targets: Sequence[Sequence[int]], device: torch.device | None = None) -> Self:
        """From one source per target; equal sources are stored once."""
        row_of = {source: row for row, source in enumerate(dict.fromkeys(sources))}
        owner = torch.tensor([row_of[source] for source in sources], dtype=torch.long, device=device)
        return cls(Tokens.of(list(row_of), device), Tokens.of(targets, device), owner)

    @property
    def target_positions(self) -> Tensor:
        """[targets, width]: positions run on from the source."""
        return self.source.lengths[self.owner, None] + self.target.positions

    def distinct(self) -> tuple["Batch", Tensor]:
        """Without the targets that repeat another under the same source, and each target's row in that batch."""
        target = self.target
        rows = torch.cat([self.owner[:, None], target.lengths[:, None], target.ids * target.real], dim=1)
        kinds, kind = rows.unique(dim=0, return_inverse=True)
        return Batch(self.source, Tokens(kinds[:, 2:], kinds[:, 1]), kinds[:, 0]), kind

    def joined(self) -> tuple[Tokens, Tensor]:
        """Each target behind a copy of its source, with no gap, and which of the real tokens are the targets'."""
        lengths = self.source.lengths[self.owner] + self.target.lengths
        source, real = self.source.ids[self.owner], self.target.real
        joined = Tokens(source.new_zeros(len(source), int(lengths.max())), lengths)
        width = min(source.shape[1], joined.ids.shape[1])
        joined.ids[:, :width] = source[:, :width]
        joined.ids[real.nonzero()[:, 0], self.target_positions[real]] = self.target.ids[real]
        return joined, (joined.positions >= self.source.lengths[self.owner, None])[joined.real]
