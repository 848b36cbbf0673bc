"""The ways to score a continuation. Each gives, on the device, the texts' scores and whether each is greedy.

A text is greedy if every token was the most probable one wherever it was read.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from pathmlm import plugins
from pathmlm.decoding.likelihood import GoldTexts
from pathmlm.scoring.config import DEFAULT_SCORER, Scoring
from pathmlm.scoring.fixed_orders import elbo, left_to_right, span
from pathmlm.scoring.plugged_in import plugged_in
from pathmlm.scoring.searched_orders import learned, path
from pathmlm.text.layout import Continuation


class Scorer(NamedTuple):
    score: Callable[[GoldTexts, Sequence[Continuation], Scoring], tuple[Tensor, Tensor]]
    copies: Callable[[int, Scoring], int]
    """How many maskings of a text with this many scored tokens can run side by side."""


SCORERS = {
    "left_to_right": Scorer(left_to_right, lambda n, settings: n),
    "path": Scorer(path, lambda n, settings: settings.orders),
    "span": Scorer(span, lambda n, settings: n),
    "elbo": Scorer(elbo, lambda n, settings: min(2**n - 1, settings.draws)),
    "learned": Scorer(learned, lambda n, settings: 1),
}


def scorer_for(settings: Scoring) -> Scorer:
    """A built-in one, or a user's."""
    name = settings.scorer or DEFAULT_SCORER
    return SCORERS.get(name) or Scorer(partial(plugged_in, plugins.find("scorer", name, SCORERS)), lambda n, _: n)
