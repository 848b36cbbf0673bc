"""The settings of generating and scoring. The field docstrings are the help text."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from pathmlm.decoding.choice import CHOICES
from pathmlm.decoding.orders import ORDERS
from pathmlm.decoding.proposals import PROPOSALS
from pathmlm.errors import at_least, refuse, unknown

DEFAULT_STEPS = 8
Settings = TypeVar("Settings")


@dataclass(frozen=True)
class Decoding:
    """How to decode."""

    steps: int | None = None
    """Decoding steps, at most one per token. Default: 8, or no limit with `threshold`."""
    paths: int = 1
    """Paths kept for each length. One path is Mask-Predict."""
    lengths: int = 1
    """How many of the most probable lengths to decode."""
    length: int | None = None
    """Decode exactly this many tokens; a pair model's closing token is one of them."""
    order: str | None = None
    """What to keep first: confidence, spaced, margin, entropy, left_to_right, random or learned.
    Default: learned if the model has an order head, else confidence."""
    proposals: str = "swap"
    """How a path branches: `swap`, or `exact` for the true best re-mask sets."""
    threshold: float | None = None
    """Adaptive steps: keep every token above this probability, and at least one per step."""
    choice: str = "stored"
    """How the final text is picked among the candidates: stored, rescore or consensus."""
    samples: int = 1
    """Candidates to sample independently for each length."""
    temperature: float | None = None
    """Sample at this temperature. Default: 1 with `top_k`, `top_p` or `samples`, else 0, the most probable token."""
    top_k: int | None = None
    """Sample among this many most probable tokens."""
    top_p: float | None = None
    """Sample among the most probable tokens that make up this much probability."""
    seed: int = 0
    """Decides samples and the random order."""
    batch_size: int = 16
    """Inputs decoded together."""
    truncate: bool = False
    """Cut a source that is too long, instead of refusing it."""

    def __post_init__(self) -> None:
        refuse(self._problems())

    @property
    def sampling_temperature(self) -> float:
        if self.temperature is not None:
            return self.temperature
        return float(self.top_k is not None or self.top_p is not None or self.samples > 1)

    def _problems(self) -> Iterator[str]:
        counts = ("steps", "paths", "lengths", "length", "samples", "top_k", "batch_size")
        if wrong := [name for name in counts if not isinstance(getattr(self, name), int | None)]:
            yield f"{', '.join(wrong)}: give a whole number."
            return
        yield from at_least(1, self, *counts)
        yield from at_least(0, self, "temperature")
        for name in ("top_p", "threshold"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 1:
                yield f"{name} must lie above 0 and at most at 1, not {value}."
        for name, table in (("order", ORDERS), ("proposals", PROPOSALS), ("choice", CHOICES)):
            if (value := getattr(self, name)) is not None and value not in table:
                yield unknown(name, value, table)
        if self.proposals == "exact" and self.order in ORDERS and not ORDERS[self.order].additive:
            yield f"order `{self.order}` is not additive, so it has no exact proposals. Use proposals `swap`."
        if self.length is not None and self.lengths > 1:
            yield "length fixes the length, and lengths tries several. Give one of them."
        if self.threshold is not None and self.paths > 1:
            yield "threshold decides what is kept, which leaves no paths to choose from. Give one of them."
        if self.temperature == 0 and self.samples > 1:
            yield "at temperature 0 all samples are the same. Raise temperature, or drop samples."


@dataclass(frozen=True)
class Scoring:
    """How to score a continuation."""

    scorer: str = "span"
    """span, left_to_right, path or elbo."""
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
    batch_size: int = 16
    """Continuations scored together."""
    truncate: bool = False
    """Cut the left end of a context that is too long, instead of refusing it."""

    def __post_init__(self) -> None:
        from pathmlm.decoding.scorers import SCORERS  # which takes these settings

        problems = [*at_least(1, self, "orders", "span", "draws", "batch_size"), *at_least(0, self, "trailing_masks")]
        refuse(problems if self.scorer in SCORERS else [unknown("scorer", self.scorer, SCORERS), *problems])


def settings_from(kind: type[Settings], values: dict[str, Any]) -> Settings:
    """Build settings from keyword arguments, naming the nearest for an unknown one."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    refuse(unknown("setting", name, names) for name in values if name not in names)
    return kind(**values)
