"""Which positions of a target are hidden and predicted."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pathmlm import plugins
from pathmlm.data.collate import Masked, Masking
from pathmlm.model.packed.batch import Ids
from pathmlm.text.layout import Layout

SPANS = np.array([1, 2, 3])


def uniform(target: Ids, layout: Layout, rng: np.random.Generator, min_rate: float = 0.0) -> Masked:
    """Mask m ~ U{1..N} positions (Ghazvininejad et al. 2019), or from `min_rate` × N on."""
    fewest = max(1, int(min_rate * len(target)))
    return _masked(target, rng.permutation(len(target)) < rng.integers(fewest, len(target) + 1), layout)


def prefix_suffix(target: Ids, layout: Layout, rng: np.random.Generator) -> Masked:
    """Split at U(0.2, 0.8); mask the suffix in spans at rate β ~ U(0, 1), the prefix at 0.3 − 0.2β (Xiao et al.)."""
    split, rate = min(round(len(target) * rng.uniform(0.2, 0.8)), len(target) - 1), rng.random()
    size = len(target) - split
    # The suffix is tiled with spans, and whole tiles are masked in random order up to the count.
    tiles = np.repeat(rng.permutation(size), rng.choice(SPANS, size, p=1 / SPANS / (1 / SPANS).sum()))[:size]
    chosen = tiles.argsort(kind="stable").argsort() < int(rate * size) + 1
    prefix = _masked(target[:split], rng.random(split) < 0.3 - 0.2 * rate, layout)
    return _masked(target[split:], chosen, layout)._replace(prefix=prefix)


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


def _masked(tokens: Ids, chosen: np.ndarray, layout: Layout) -> Masked:
    return Masked(np.where(chosen, layout.mask_id, np.array(tokens, dtype=int)).tolist(), chosen.tolist())


MASKINGS: dict[str, Callable[..., Masked]] = {"uniform": uniform, "bert": bert, "prefix_suffix": prefix_suffix}


def masking_for(name: str, min_rate: float) -> Masking:
    """A built-in one, or a user's."""
    if name not in MASKINGS:
        return partial(_plugged_in, plugins.find("objective.name", name, MASKINGS))
    return partial(MASKINGS[name], **({"min_rate": min_rate} if min_rate else {}))


def _plugged_in(plugin: plugins.Plugin, target: Ids, layout: Layout, rng: np.random.Generator) -> Masked:
    wanted = f"booleans of shape [{len(target)}], one for each token"
    chosen = plugin.array((len(target),), wanted, np.array(target), rng)
    if chosen.dtype != bool:
        raise plugin.wrong(chosen, wanted)
    return _masked(target, chosen if chosen.any() else rng.permutation(len(target)) == 0, layout)
