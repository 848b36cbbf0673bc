"""Finished paths."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout
from pathmlm.views.trails import Frame, Trail


class Step(NamedTuple):
    """A path's state just after a step has filled its masks. These are one row of a `State`."""

    fresh: Tensor
    tokens: Tensor
    logp: Tensor
    priority: Tensor
    hidden: Tensor


@dataclass
class Candidate:
    """A finished target, with every step that led to it."""

    steps: list[Step]

    @cached_property
    def tokens(self) -> Ids:
        return tuple(self.steps[-1].tokens.tolist())

    @cached_property
    def free(self) -> list[int]:
        """The positions that were generated."""
        return self.steps[0].fresh.nonzero()[:, 0].tolist()

    @cached_property
    def score(self) -> float:
        """The mean log-probability that the generated tokens had when they were last predicted."""
        return float(self.steps[-1].logp[self.free].mean())

    @property
    def path(self) -> tuple[tuple[int, ...], ...]:
        """The positions that were re-masked after each step but the last."""
        return tuple(tuple(step.fresh.nonzero()[:, 0].tolist()) for step in self.steps[1:])

    def trail(self, layout: Layout, finished: bool = True) -> Trail:
        frames = (
            Frame(layout.pieces(step.tokens.tolist()), tuple(step.logp.exp().tolist()), tuple(step.fresh.tolist()))
            for step in self.steps
        )
        return Trail(tuple(frames), self.score, finished)


class Paths(NamedTuple):
    """What became of one start."""

    finished: list[Candidate]
    dropped: list[Candidate]
    passes: int
