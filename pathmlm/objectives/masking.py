"""Which positions of a target are hidden and predicted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout


class Masked(NamedTuple):
    """A corrupted target."""

    inputs: list[int]
    chosen: list[bool]
    """The positions that the loss is taken on; never none."""


def uniform(target: Ids, layout: Layout, rng: np.random.Generator) -> Masked:
    """Mask m ~ U{1..N} positions (Ghazvininejad et al. 2019)."""
    chosen = rng.permutation(len(target)) < rng.integers(1, len(target) + 1)
    return Masked(np.where(chosen, layout.mask_id, target).tolist(), chosen.tolist())


def bert(target: Ids, layout: Layout, rng: np.random.Generator) -> Masked:
    """Choose 15% of positions: 80% become masks, 10% a random token and 10% stay (Devlin et al. 2019)."""
    count = max(1, int(0.15 * len(target) + rng.random()))  # rounded at random, so that the mean rate is 15%
    chosen = rng.permutation(len(target)) < count
    fate = rng.random(len(target))
    random_tokens = [layout.ordinary_ids[i] for i in rng.integers(len(layout.ordinary_ids), size=len(target))]
    inputs = np.select(
        [chosen & (fate < 0.8), chosen & (fate < 0.9)], [layout.mask_id, random_tokens], np.array(target)
    )
    return Masked(inputs.tolist(), chosen.tolist())


MASKINGS: dict[str, Callable[[Ids, Layout, np.random.Generator], Masked]] = {"uniform": uniform, "bert": bert}
