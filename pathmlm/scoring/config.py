"""The settings of scoring. The field docstrings are the help text."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from pathmlm import plugins
from pathmlm.decoding.config import over_limits
from pathmlm.errors import at_least, refuse

if TYPE_CHECKING:  # `--help` must not wait for transformers
    from pathmlm.text.layout import Layout

SCORER_NAMES = ("left_to_right", "path", "span", "choice")
DEFAULT_SCORER = "span"
USED_BY = {"orders": ("path",), "span": ("span", "choice")}
"""The scorers that use each setting. `choice` leaves a request with no rival to `span`."""


@dataclass(frozen=True)
class Scoring:
    """How to score a continuation."""

    scorer: str | plugins.Scorer | None = None
    """span, left_to_right, path, choice (all options in one pass), or your own
    module.function. Default: choice after training on questions, else span."""
    orders: int = 1
    """`path`: how many orders to keep."""
    span: int = 3
    """`span`: how many tokens are masked, from the scored one on. 1 is the pseudo-log-likelihood."""
    trailing_masks: int = 2
    """Masks between the continuation and the closing token, for models that were not trained on pairs."""
    batch_size: int | None = None
    """The most continuations to score together. Default: as many as fill the device, counted in tokens."""
    truncate: bool = False
    """Cut the left end of a context that is too long, instead of refusing it."""

    def __post_init__(self) -> None:
        problems = [*at_least(1, self, "orders", "span", "batch_size"), *at_least(0, self, "trailing_masks")]
        problems += over_limits(self)
        refuse([*plugins.problems("scorer", self.scorer, SCORER_NAMES), *problems])

    def for_model(self, layout: "Layout") -> Self:
        """These settings, with the model's default scorer filled in. Refuses those of another scorer."""
        scorer = self.scorer or ("choice" if layout.chooses else DEFAULT_SCORER)
        refuse(
            f"{name} applies only to scorer `{users[0]}`. Choose that, or leave it out."
            for name, users in USED_BY.items()
            if scorer not in users and getattr(self, name) != getattr(Scoring, name)
        )
        return replace(self, scorer=scorer)
