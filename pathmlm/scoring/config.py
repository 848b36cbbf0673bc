"""The settings of scoring. The field docstrings are the help text."""

from dataclasses import dataclass, replace
from typing import Self

from pathmlm import plugins
from pathmlm.decoding.config import within_limits
from pathmlm.errors import at_least, refuse
from pathmlm.text.layout import Layout

SCORER_NAMES = ("left_to_right", "path", "span", "elbo", "learned", "choice")
DEFAULT_SCORER = "span"
EMPTY_CONTEXT = "Answer:"


@dataclass(frozen=True)
class Scoring:
    """How to score a continuation."""

    scorer: str | None = None
    """span, left_to_right, path, elbo, learned (with an order head), choice (all options in one pass), or your own
    module.function. Default: choice after training on questions, else span."""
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
    pmi: bool = False
    """Subtract each continuation's score after a context that says nothing, `Answer:` (Holtzman et al. 2021)."""

    def __post_init__(self) -> None:
        problems = [*at_least(1, self, "orders", "span", "draws", "batch_size"), *at_least(0, self, "trailing_masks")]
        problems += within_limits(self)
        refuse([*plugins.problems("scorer", self.scorer, SCORER_NAMES), *problems])
        if self.pmi and self.scorer == "choice":
            refuse(["pmi corrects scores of options that are read alone, and `choice` compares them. Leave out one."])

    def for_model(self, layout: Layout) -> Self:
        """With the default scorer filled in."""
        return replace(self, scorer=self.scorer or ("choice" if layout.chooses and not self.pmi else DEFAULT_SCORER))
