"""Training for one path, from left to right, which the package does not have.

python benchmarks/in_order.py VERB ...    # decode with --order left_to_right

This is the `pathmlm` command with two changes. Training shows the start of a target, masks the rest, and predicts only
its next quarter. And a target gets spare positions, which hold closing tokens, so a text can end before its length.
"""

import math

from pathmlm.cli import main
from pathmlm.data.collate import Collator, Masked, MaskedExample
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.randomness import rng_at, seed_at

MOST_SPARE = 0.4


def masked_from_a_cut(collator, example, place, *address):
    rng, layout, own = rng_at("mask", *address), collator.layout, len(example.target)
    target = example.target + (layout.sep_id,) * round(own * rng.uniform(0, MOST_SPARE))
    size = len(target)
    cut = max(0, rng.integers(-(size // 8), own))  # the first of eight steps sees nothing
    inputs = [*target[:cut], *layout.blank(size - cut)]
    chosen = [cut <= position < cut + math.ceil(size / 4) for position in range(size)]
    return MaskedExample(example._replace(target=target), Masked(inputs, chosen), place, seed_at("draw", *address))


def text_until_closed(method, job, candidate):
    tokens = (*candidate.tokens, method.layout.sep_id)
    return method.layout.decode(tokens[: tokens.index(method.layout.sep_id)], job.source)


if __name__ == "__main__":
    Collator._masked, Parallel._text, Parallel.closes_anywhere = masked_from_a_cut, text_until_closed, True
    main()
