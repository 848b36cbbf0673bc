"""What a search starts from, and the states that it moves through."""

from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from pathmlm.model.heads.base import SourceStates
from pathmlm.text.tokenizer import Ids


class Start(NamedTuple):
    """A target with masks to fill. Its paths compete only with each other."""

    source: int
    """The row of its source."""
    target: Ids
    seed: int = 0
    schedule: tuple[int, ...] | None = None
    """How many positions to re-mask after each step but the last. Default: as the settings say."""
    noise: np.ndarray | None = None
    """[length]: numbers for the order, which finds them in `SearchState.measure`."""
    rivals: tuple[Ids, ...] = ()
    """For a search by forks: further targets, whose paths compete with those of `target`."""


class SearchState(NamedTuple):
    """One row for each path. Tensors are [rows, width] unless said.

    Every start has the same number of rows, side by side and the best first, for the whole search. A row that holds no
    path, or whose path has ended, has no masks.
    """

    tokens: Tensor
    logp: Tensor
    """The log-probability that each token had when it was last predicted; 0 where it is given."""
    measure: Tensor
    """What the order measured about that prediction, or else the start's noise."""
    real: Tensor
    """False for padding."""
    free: Tensor
    """The positions that were masks at the start. All others are given."""
    masked: Tensor
    """The positions that this step predicts."""
    parent: Tensor
    """[rows]: its row in the step before."""

    # These last for one step, between filling and re-masking.
    hidden: Tensor | None = None
    """[rows, width, hidden size], where a head needs them."""
    source: SourceStates | None = None
    value: Tensor | None = None
    """[rows]: in a search by forks, how good each filled state is."""
    spacing: Tensor | None = None
    """[2]: the order head's penalties beside a token that is kept in the same step."""
    most_masked: int = 0
    """No row has more masks. The host knows this, so an order can loop over them without asking the device."""

    def filled(self, values: dict[str, Any]) -> Self:
        """With these fields' new values at the masks."""
        return self._replace(**{name: new.where(self.masked, getattr(self, name)) for name, new in values.items()})
