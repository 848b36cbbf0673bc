"""Building a `PackedBatch` on the host, from lengths alone. It is NumPy throughout, so it never waits for a device."""

from collections.abc import Collection, Hashable, Iterable, Sequence, Sized
from itertools import accumulate, chain
from typing import Self

import numpy as np
import regex
import torch
from torch import Tensor

from pathmlm.model.packed.batch import AttentionGroup, Cache, PackedBatch, PaddedRows
from pathmlm.text.layout import Layout
from pathmlm.text.spans import SpanCodec
from pathmlm.text.tokenizer import Ids

SMALLEST_BUCKET = 16


def pad(rows: Sequence[Collection[object]], dtype: type = np.int64, width: int | None = None) -> np.ndarray:
    """[rows, width or the longest], filled with zeros on the right."""
    lengths = lengths_of(rows)
    grid = np.zeros((len(rows), width or lengths.max(initial=0)), dtype)
    grid[first(lengths, grid.shape[1])] = np.fromiter(chain.from_iterable(rows), dtype)
    return grid


def lengths_of(rows: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def first(counts: np.ndarray, width: int) -> np.ndarray:
    """[rows, width]: true in the first `counts` columns of each row."""
    return np.arange(width) < counts[:, None]


def first_equal(keys: Iterable[Hashable]) -> np.ndarray:
    """For each key, the index of the first that equals it."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, index) for index, key in enumerate(keys)], np.int64)


def bucket(size: int, smallest: int = SMALLEST_BUCKET) -> int:
    """The next of 16, 24, 32, 48, 64, ...: few enough shapes for CUDA graphs, for at most half again the arithmetic."""
    power = 1 << (max(size, smallest) - 1).bit_length()
    return power * 3 // 4 if max(size, smallest) <= power * 3 // 4 else power


def concatenated(batches: Sequence[PackedBatch]) -> PackedBatch:
    """One pass for batches that have their tokens, and no cache. Their `places` must be equally wide."""

    def moved(rows: PaddedRows, by: int) -> PaddedRows:
        return rows._replace(places=rows.places + by, start=None if rows.start is None else rows.start + by)

    placed = list(zip(batches, accumulate((len(batch.ids) for batch in batches), initial=0), strict=False))
    groups = tuple(
        group._replace(queries=moved(group.queries, start), keys=moved(group.keys, start))
        for batch, start in placed
        for group in batch.groups
    )
    ids, positions = torch.cat([batch.ids for batch in batches]), torch.cat([batch.positions for batch in batches])
    places = torch.cat([batch.places + start for batch, start in placed])
    return PackedBatch(ids, positions, groups, torch.full_like(ids, -1), places)


class Sources:
    """The sources of a batch. Any number of targets may follow one, and with prefix attention it is encoded once.

    If `bucketed`, every size in their batches is rounded up to a `bucket`, so that the shapes recur.
    """

    def __init__(self, rows: Sequence[Ids], prefix: bool, bucketed: bool = False) -> None:
        self.rows, self.prefix, self.bucketed, self.lengths = rows, prefix, bucketed, lengths_of(rows)
        self.ids = pad(rows, width=self.rounded(self.lengths.max()))
        self.cache: Cache | None = None
        """Their keys and values, once a pass has recorded them. They then stay out of later passes."""

        self.flags: np.ndarray | None = None

    def flagged(self, layout: Layout, barred: regex.Pattern | None = None) -> Self:
        """For a layout that copies, note where its spans may stand. None holds a word that `barred` finds."""
        if isinstance(codec := layout.codec, SpanCodec):
            self.flags = pad([codec.flags(row, barred) for row in self.rows], np.uint8, self.ids.shape[1])
        return self

    @classmethod
    def distinct(cls, rows: Sequence[Ids], prefix: bool, bucketed: bool = False) -> tuple[Self, np.ndarray]:
        """Each source once, and the row there of each that was given."""
        row_of = {source: row for row, source in enumerate(dict.fromkeys(rows))}
        return cls(list(row_of), prefix, bucketed), np.array([row_of[source] for source in rows], np.int64)

    def rounded(self, size: int | np.integer, smallest: int = SMALLEST_BUCKET) -> int:
        return bucket(int(size), smallest) if self.bucketed else int(size)

    def pack(
        self, source_index: np.ndarray, lengths: np.ndarray, width: int, same_as: np.ndarray | None = None
    ) -> PackedBatch:
        """Targets of these `lengths` behind the sources `source_index`. `with_targets` then gives them their tokens.

        A target of length 0 stays out of the pass. So does one that is the `same_as` another, whose states it shares.
        """
        rows = np.arange(len(lengths))
        same_as = rows if same_as is None else same_as
        running = np.flatnonzero((lengths > 0) & (same_as == rows))
        build = self._behind_prefix if self.prefix else self._joined
        batch, own_places = build(source_index[running], lengths[running], running[:, None] * width + np.arange(width))
        places = np.zeros((len(lengths), width), np.int64)
        places[running] = own_places
        places = places[same_as]
        starts = None if self.prefix else (places[:, 0] - self.lengths[source_index]).clip(0)
        return self._with_sources(batch._replace(places=torch.from_numpy(places)), source_index, starts)

    def pack_alone(self, source_index: np.ndarray | None = None) -> PackedBatch:
        """A batch with no targets, in which heads see the sources `source_index`, or else all."""
        places, positions, real = self._rows(self.lengths, self.ids.shape[1])
        group = self._group((places, positions, real), (places, positions, real))
        batch = self._batch(self.ids, positions, np.full_like(self.ids, -1), real, group)
        every = np.arange(self.rounded(len(self.rows), 2)).clip(max=len(self.rows) - 1)
        return self._with_sources(batch, every if source_index is None else source_index)

    def seeing_their_targets(self, batch: PackedBatch, source_index: np.ndarray, lengths: np.ndarray) -> PackedBatch:
        """A prefix batch of `pack`, whose `source_index` are sorted, in which each source also sees all its targets."""
        own = self._rows(self.lengths, self.ids.shape[1])
        totals = np.bincount(source_index, lengths, len(self.lengths)).astype(np.int64)
        places, _, real = self._rows(totals, totals.max())
        places = places + self.lengths.sum()
        seen = [np.hstack(pair) for pair in zip(own, (places, batch.positions.numpy()[places], real), strict=True)]
        return batch._replace(groups=(self._group(own, seen), *batch.groups[1:]))

    def _with_sources(self, batch: PackedBatch, index: np.ndarray, starts: np.ndarray | None = None) -> PackedBatch:
        """Tell the batch where each target's source stands: at `starts`, or else among all sources at the front."""
        ids = np.where(first(self.lengths, self.ids.shape[1]), self.ids, -1)[index]
        starts = (self.lengths.cumsum() - self.lengths)[index] if starts is None else starts
        flags = None if self.flags is None else torch.from_numpy(self.flags[index])
        return batch._replace(
            source_ids=torch.from_numpy(ids), source_starts=torch.from_numpy(starts), source_flags=flags
        )

    def _behind_prefix(
        self, source_index: np.ndarray, lengths: np.ndarray, cells: np.ndarray
    ) -> tuple[PackedBatch, np.ndarray]:
        """Sources see themselves. Targets follow them all, and see their own source and themselves."""
        places, positions, real = self._rows(lengths, cells.shape[1])
        positions = positions + self.lengths[source_index, None]
        source_tokens = self.rounded(self.lengths.sum())
        source = (part[source_index] for part in self._rows(self.lengths, self.ids.shape[1]))
        seen = [np.hstack(pair) for pair in zip(source, (places + source_tokens, positions, real), strict=True)]
        places = places + source_tokens * (self.cache is None)
        batch = self._batch(np.zeros_like(cells), positions, cells, real, self._group((places, positions, real), seen))
        if self.cache is None:
            alone = self.pack_alone()
            batch = batch._replace(
                ids=torch.cat([alone.ids, batch.ids]),
                positions=torch.cat([alone.positions, batch.positions]),
                cells=torch.cat([alone.cells, batch.cells]),
                groups=alone.groups + batch.groups,
            )
        return batch, places

    def _joined(
        self, source_index: np.ndarray, lengths: np.ndarray, cells: np.ndarray
    ) -> tuple[PackedBatch, np.ndarray]:
        """Each target stands behind a copy of its source, and each such row sees all of itself."""
        starts = self.lengths[source_index, None]
        rows = self._rows(starts[:, 0] + lengths, self.rounded((starts[:, 0] + lengths).max()))
        places, positions, real = rows
        ids = self.ids[source_index[:, None], np.minimum(positions, starts - 1)]
        own_cells = np.where(positions < starts, -1, cells[:, :1] + positions - starts)
        own_places = places[:, :1] + starts + np.minimum(np.arange(cells.shape[1]), lengths[:, None] - 1)
        return self._batch(ids, positions, own_cells, real, self._group(rows, rows)), own_places

    @staticmethod
    def _rows(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places and positions of rows that follow each other, and what is real. Padding repeats a row's end."""
        positions = np.minimum(np.arange(width), lengths[:, None] - 1)
        return (lengths.cumsum() - lengths)[:, None] + positions, positions, first(lengths, width)

    def _group(self, queries: Sequence[np.ndarray], keys: Sequence[np.ndarray]) -> AttentionGroup:
        """An attention group, from the places, positions and real tokens of each side."""
        sides = []
        for places, positions, _ in (queries, keys):
            start = int(places[0, 0])
            in_place = not self.bucketed and np.array_equal(places.ravel(), np.arange(start, start + places.size))
            sides.append(PaddedRows(self._tensor(places), self._tensor(positions), start if in_place else None))
        visible = self._tensor(keys[2]) if self.bucketed or not keys[2].all() else None
        unpad = self._tensor(np.flatnonzero(queries[2])) if self.bucketed or not queries[2].all() else None
        return AttentionGroup(sides[0], sides[1], visible, unpad)

    def _batch(
        self, ids: np.ndarray, positions: np.ndarray, cells: np.ndarray, real: np.ndarray, group: AttentionGroup
    ) -> PackedBatch:
        flat_ids, flat_positions, flat_cells = (self._tensor(grid[real]) for grid in (ids, positions, cells))
        return PackedBatch(flat_ids, flat_positions, (group,), flat_cells, torch.zeros(0, 0, dtype=torch.long))

    def _tensor(self, array: np.ndarray) -> Tensor:
        """Pad an array to its bucket with its last entry. Two rows at least, since a size of 1 would compile anew."""
        size = self.rounded(len(array), SMALLEST_BUCKET if array.ndim == 1 else 2)
        return torch.from_numpy(array if size == len(array) else array[np.minimum(np.arange(size), len(array) - 1)])
