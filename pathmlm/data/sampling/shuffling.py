"""The order of training examples: a function of the seed and the epoch, whatever the batch size or rank."""

import numpy as np

from pathmlm.data.cache.store import Store
from pathmlm.randomness import rng_at

WINDOW, RUN = 2**16, 64
"""An epoch of more items than a window is dealt, in runs, into windows that each draw evenly on the whole corpus."""


class Shuffle:
    """Shuffled epochs end to end. Any place can be looked up without reading what comes before it.

    Up to `together` examples with one source follow each other, so that a batch encodes that source once.
    With `items`, only that stretch of the store is drawn on.
    """

    def __init__(self, store: Store, together: int, *address: int, items: range | None = None) -> None:
        self.store, self.together, self.address, self.items = store, together, address, items or range(len(store))
        self.windows = -(-len(self.items) // WINDOW)
        self._first, self._order = 0, np.empty(0, dtype=np.int64)

    def __getitem__(self, place: int) -> tuple[int, int]:
        """The epoch and the item's index."""
        epoch = place // len(self.items)
        if not 0 <= place - self._first < len(self._order):
            self._first = epoch * len(self.items)
            for window in rng_at("windows", *self.address, epoch).permutation(self.windows).tolist():
                if place < self._first + (size := self._size(window)):
                    self._order = self._shuffle(epoch, window)
                    break
                self._first += size
        return epoch, int(self._order[place - self._first])

    def _starts(self, window: int) -> range:
        return self.items[window * RUN :: self.windows * RUN]

    def _size(self, window: int) -> int:
        starts = self._starts(window)
        return (len(starts) - 1) * RUN + min(RUN, self.items.stop - starts[-1])

    def _shuffle(self, epoch: int, window: int) -> np.ndarray:
        rng, starts = rng_at("order", *self.address, epoch * self.windows + window), self._starts(window)
        order = rng.permutation((np.array(starts)[:, None] + np.arange(RUN)).ravel()[: self._size(window)])
        if self.together == 1:
            return order
        keys = {item: key for start in starts for item, key in self.store.keys(start, start + RUN).items()}
        groups: dict[int, list[int]] = {}
        for index in order.tolist():
            groups.setdefault(keys[index], []).append(index)
        runs = [group[i : i + self.together] for group in groups.values() for i in range(0, len(group), self.together)]
        return np.concatenate([runs[i] for i in rng.permutation(len(runs))])
