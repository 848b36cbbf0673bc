"""Which positions of an example are hidden and predicted."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pathmlm import plugins
from pathmlm.data.cache.store import Example
from pathmlm.data.collate import MaskedExample, Masker
from pathmlm.text.layout import Layout, usual_blanks

SPANS = np.array([1, 2, 3])


def uniform(example: Example, layout: Layout, rng: np.random.Generator, min_rate: float = 0.0) -> MaskedExample:
    """Mask m ~ U{1..N} positions of the target (Ghazvininejad et al. 2019), or from `min_rate` × N on."""
    length = len(example.target)
    return _masked(example, rng.permutation(length) < rng.integers(max(1, int(min_rate * length)), length + 1), layout)


def prefix_suffix(example: Example, layout: Layout, rng: np.random.Generator) -> MaskedExample:
    """Split at U(0.2, 0.8); mask the suffix in spans at rate β ~ U(0, 1), the prefix at 0.3 − 0.2β (Xiao et al.).

    The prefix joins the source.
    """
    source, text = example
    split, rate = min(round(len(text) * rng.uniform(0.2, 0.8)), len(text) - 1), rng.random()
    size = len(text) - split
    # The suffix is tiled with spans, and whole tiles are masked in random order up to the count.
    tiles = np.repeat(rng.permutation(size), rng.choice(SPANS, size, p=1 / SPANS / (1 / SPANS).sum()))[:size]
    suffix, prefix = tiles.argsort(kind="stable").argsort() < int(rate * size) + 1, rng.random(split) < 0.3 - 0.2 * rate
    return _masked(Example(source + text[:split], text[split:]), np.concatenate([prefix, suffix]), layout)


def bert(example: Example, layout: Layout, rng: np.random.Generator) -> MaskedExample:
    """Choose 15% of positions: 80% become masks, 10% a random token and 10% stay (Devlin et al. 2019)."""
    length = len(example.target)
    count = max(1, int(0.15 * length + rng.random()))  # rounded at random, so that the mean rate is 15%
    chosen, fate = rng.permutation(length) < count, rng.random(length)
    random_tokens = [layout.ordinary_ids[i] for i in rng.integers(len(layout.ordinary_ids), size=length)]
    inputs = np.select([chosen & (fate < 0.8), chosen & (fate < 0.9)], [layout.mask_id, random_tokens], example.target)
    return _masked(example, chosen, layout)._replace(inputs=(*example.source, *inputs.tolist()))


def unmasked(example: Example, layout: Layout, rng: np.random.Generator) -> MaskedExample:
    """Hide nothing, and predict the whole target. For the stages that have no masked loss."""
    return _masked(example, np.ones(len(example.target), bool), layout)._replace(inputs=example.source + example.target)


MASKINGS: dict[str, Callable[..., MaskedExample]] = {"uniform": uniform, "bert": bert, "prefix_suffix": prefix_suffix}


def often_whole(
    share: float, masking: Masker, example: Example, layout: Layout, rng: np.random.Generator
) -> MaskedExample:
    """Mask this share of the targets whole, as every path begins. Uniform masking does so only once in N."""
    return uniform(example, layout, rng, min_rate=1.0) if rng.random() < share else masking(example, layout, rng)


def with_blanks(masking: Masker, example: Example, layout: Layout, rng: np.random.Generator) -> MaskedExample:
    """Pad a target with a random number of blanks, which are further closing tokens, before it is masked."""
    source, target = example
    room = (layout.max_length - len(source) - len(target)) * (target[-1] == layout.sep_id)
    count = min(room, int(rng.integers(2 * usual_blanks(len(target)) + 1)))
    return masking(Example(source, target + (layout.sep_id,) * count), layout, rng)


def masking_for(name: str, min_rate: float) -> Masker:
    """A built-in masking, or a user's."""
    if name not in MASKINGS:
        return partial(_plugged_in, plugins.find("objective.name", name, MASKINGS))
    return partial(MASKINGS[name], **({"min_rate": min_rate} if min_rate else {}))


def _plugged_in(plugin: plugins.Plugin, example: Example, layout: Layout, rng: np.random.Generator) -> MaskedExample:
    length = len(example.target)
    wanted = f"booleans of shape [{length}], one for each token"
    chosen = plugin.array((length,), wanted, np.array(example.target), rng)
    if chosen.dtype != bool:
        raise plugin.wrong(chosen, wanted)
    return _masked(example, chosen if chosen.any() else rng.permutation(length) == 0, layout)


def _masked(example: Example, chosen: np.ndarray, layout: Layout) -> MaskedExample:
    """Mask the `chosen` among the example's last tokens."""
    tokens = example.source + example.target
    chosen = np.concatenate([np.zeros(len(tokens) - len(chosen), bool), chosen])
    return MaskedExample(*example, tuple(np.where(chosen, layout.mask_id, tokens).tolist()), chosen)
