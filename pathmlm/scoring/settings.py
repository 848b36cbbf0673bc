"""The settings of scoring. The field docstrings are the help text."""

from dataclasses import dataclass

from pathmlm.decoding.settings import within_limits
from pathmlm.errors import at_least, refuse, unknown

SCORER_NAMES = ("left_to_right", "path", "span", "elbo", "learned")


@dataclass(frozen=True)
class Scoring:
    """How to score a continuation."""

    scorer: str = "span"
    """span, left_to_right, path, elbo, or learned for a model with an order head."""
    orders: int = 1
    """`path`: how many orders to keep."""
    span: int = 3
    """`span`: how many tokens are masked, from the scored one on. 1 is the pseudo-log-likelihood."""
    draws: int = 32
    """`elbo`: how many maskings to draw. All are enumerated where that takes no more passes."""
    trailing_masks: int = 2
    """Masks between the continuation and the closing token, for models that were not trained on pairs."""
    seed: int = 0
    """Decides the draws of `elbo`."""
    batch_size: int | None = None
    """The most continuations to score together. Default: as many as fill the device, counted in tokens."""
    truncate: bool = False
    """Cut the left end of a context that is too long, instead of refusing it."""

    def __post_init__(self) -> None:
        problems = [*at_least(1, self, "orders", "span", "draws", "batch_size"), *at_least(0, self, "trailing_masks")]
        problems += within_limits(self)
        refuse(problems if self.scorer in SCORER_NAMES else [unknown("scorer", self.scorer, SCORER_NAMES), *problems])
