"""The order of training examples: a function of the seed and the epoch, whatever the batch size or rank."""

from collections.abc import Sequence

import numpy as np

from pathmlm.data.examples import Example
from pathmlm.model.batch import Ids
from pathmlm.randomness import rng_at


class Stream:
    """Shuffled epochs end to end. Any place can be looked up without reading what comes before it.

    Up to `together` examples with one source follow each other, so that a batch encodes that source once.
    """

    def __init__(self, examples: Sequence[Example], seed: int, together: int = 1) -> None:
        self.examples, self.seed, self.together = examples, seed, together
        self._epoch, self._order = -1, np.empty(0, dtype=np.int64)

    def __getitem__(self, place: int) -> tuple[int, int]:
        """The epoch and the example's index."""
        epoch, offset = divmod(place, len(self.examples))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._shuffle(epoch)
        return epoch, int(self._order[offset])

    def _shuffle(self, epoch: int) -> np.ndarray:
        rng = rng_at("order", self.seed, epoch)
        order = rng.permutation(len(self.examples))
        if self.together == 1:
            return order
        groups: dict[Ids, list[int]] = {}
        for index in order.tolist():
            groups.setdefault(self.examples[index].source, []).append(index)
        runs = [group[i : i + self.together] for group in groups.values() for i in range(0, len(group), self.together)]
        return np.concatenate([runs[i] for i in rng.permutation(len(runs))])


def micro_batches(examples: Sequence[Example], size: int) -> list[list[int]]:
    """Indices in batches of similar length, with the examples of one source side by side."""
    longest: dict[Ids, int] = {}
    for source, target in examples:
        longest[source] = max(longest.get(source, 0), len(source) + len(target))
    keys = [(longest[source], source, len(target)) for source, target in examples]
    order = sorted(range(len(examples)), key=keys.__getitem__)
    return [order[start : start + size] for start in range(0, len(order), size)]
