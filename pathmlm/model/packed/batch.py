"""The input of one forward pass: a batch's real tokens as one flat sequence, with the indices that give it structure.

A *place* is an index into that sequence. Every move between it and padded rows is a gather, so an index that is
repeated as padding does no harm. `packing.py` builds these on the host.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

Cache = tuple[Tensor, ...]
"""The sources' keys and values, [2, tokens, heads, head size], for each attention call: ALBERT reuses one layer.
Where a head needs the sources' final hidden states, those follow."""


class PaddedRows(NamedTuple):
    """Tokens of the flat sequence, arranged in padded rows."""

    places: Tensor  # [rows, width]
    positions: Tensor  # [rows, width]: each token's position in its text
    start: int | None
    """Where the rows begin, if they stand in the flat sequence just so. They are then taken without a copy."""

    def take(self, flat: Tensor) -> Tensor:
        """[tokens, ...] to [rows, width, ...]."""
        if self.start is None:
            taken = flat.index_select(0, self.places.flatten())
        else:
            taken = flat[self.start : self.start + self.places.numel()]
        return taken.unflatten(0, self.places.shape)


class AttentionGroup(NamedTuple):
    """A stretch of the flat sequence as rows of queries, with the keys that each row may see."""

    queries: PaddedRows
    keys: PaddedRows
    """Cached source tokens count as standing before the flat sequence."""
    visible: Tensor | None
    """[rows, key width]: false for padding. None where there is none."""
    unpad: Tensor | None
    """[tokens of the stretch]: where each stands in the flattened query rows. None where those have no padding."""

    @property
    def tokens(self) -> int:
        return self.queries.places.numel() if self.unpad is None else self.unpad.shape[0]

    def flatten(self, rows: Tensor) -> Tensor:
        """[rows, query width, ...] to [tokens of the stretch, ...]."""
        return rows.flatten(0, 1) if self.unpad is None else rows.flatten(0, 1).index_select(0, self.unpad)


class PackedBatch(NamedTuple):
    """Sources and targets without padding. A *cell* is an index into the targets' flattened [targets, width] grid."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    groups: tuple[AttentionGroup, ...]
    """They cover the flat sequence in order. Sources that see only themselves are the first."""
    cells: Tensor
    """[tokens]: the cell that each token comes from, or −1 for a source token."""
    places: Tensor
    """[targets, width]: where each cell stands in the flat sequence."""
    source_ids: Tensor | None = None
    """[targets, source width]: the tokens of each target's source, padded with −1."""
    source_starts: Tensor | None = None
    """[targets]: the place of each one's first source token, among the cached ones if there is a cache."""
    source_flags: Tensor | None = None
    """[targets, source width]: where spans may begin and end, for a model that copies."""
    read: Tensor | None = None
    """[targets, width]: the cells whose logits are wanted."""
    read_cells: Tensor | None = None
    """The same as a list, which may end in padding."""
    lacks_spans: bool = False
    """Whether the host knows that no slot holds a span, so that none need be embedded."""

    def with_targets(self, tokens: Tensor) -> Self:
        """With the targets' `tokens` [targets, width] put in their places."""
        return self._replace(ids=torch.where(self.cells < 0, self.ids, tokens.flatten()[self.cells.clamp(min=0)]))

    def seeing(self, real: Tensor) -> Self:
        """With the cells that are not `real` [targets, width] hidden from attention, as the device alone may know."""
        *sources, group = self.groups
        cached = group.keys.places[0, -1] - group.queries.places[0, -1]
        cells = self.cells[(group.keys.places - cached).clamp(min=0)].masked_fill(group.keys.places < cached, -1)
        visible = (cells < 0) | real.flatten()[cells.clamp(min=0)]
        visible = visible if group.visible is None else visible & group.visible
        return self._replace(groups=(*sources, group._replace(visible=visible)))

    def reading(self, read: Tensor, count: int) -> Self:
        """With logits wanted at `read`, which has at most `count` true cells. The count saves asking the device."""
        return self._replace(read=read, read_cells=read.flatten().nonzero_static(size=count, fill_value=0)[:, 0])
