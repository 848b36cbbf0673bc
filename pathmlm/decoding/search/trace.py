"""The record of a search. It leaves the device in one copy, and a path is followed through it only when asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.errors import check_number
from pathmlm.model.runtime.transfer import Download
from pathmlm.text.codec import TargetCodec
from pathmlm.text.tokenizer import Ids
from pathmlm.views.frames import Frame, PathFrames


class History(NamedTuple):
    """The filled states on the host: [steps, rows, width], and [steps, rows] for `parent`."""

    tokens: np.ndarray
    logp: np.ndarray
    masked: np.ndarray
    parent: np.ndarray


@dataclass(eq=False)
class DecodingPath:
    """A path, up to its `row` of the history at its `last` step, counted from 0."""

    history: History
    last: int
    row: int
    first: int
    """The row that its start began in."""
    length: int
    source: Ids

    @cached_property
    def rows(self) -> list[int]:
        """Its row at each step."""
        rows = [self.row]
        for step in range(self.last, 0, -1):
            rows.append(int(self.history.parent[step, rows[-1]]))
        return rows[::-1]

    @cached_property
    def steps(self) -> History:
        """Its own part of the history: [steps, length]."""
        at = np.arange(self.last + 1), self.rows
        tokens, logp, masked = (grid[at][:, : self.length] for grid in self.history[:3])
        return History(tokens, logp, masked, self.history.parent[at])

    @cached_property
    def tokens(self) -> Ids:
        return tuple(self.history.tokens[self.last, self.row, : self.length].tolist())

    @cached_property
    def free(self) -> np.ndarray:
        """The positions that were generated."""
        return self.history.masked[0, self.first].nonzero()[0]

    @cached_property
    def score(self) -> float:
        """The mean log-probability that the generated tokens had when they were last predicted."""
        return check_number(sum(self.history.logp[self.last, self.row].tolist()) / len(self.free))  # the rest are 0

    @property
    def path(self) -> tuple[tuple[int, ...], ...]:
        """The positions that were re-masked after each step but the last."""
        later = enumerate(self.rows[1:], 1)
        return tuple(tuple(self.history.masked[step, row].nonzero()[0].tolist()) for step, row in later)

    def text(self, codec: TargetCodec, written: str = "") -> str:
        """`written` is the source's text, from which spans are copied."""
        return codec.verbatim(self.tokens, self.source, written)

    def frames(self, codec: TargetCodec, finished: bool = True) -> PathFrames:
        steps = zip(
            self.steps.tokens.tolist(), np.exp(self.steps.logp).tolist(), self.steps.masked.tolist(), strict=True
        )
        frames = (
            Frame(codec.pieces(tokens, self.source), tuple(chances), tuple(masked), codec.origins(tokens, self.source))
            for tokens, chances, masked in steps
        )
        return PathFrames(tuple(frames), self.score, finished)


@dataclass
class Beam:
    """What became of one start. `states` [steps, beam] tells which of its rows, from `first` on, held a path."""

    history: History
    first: int
    states: np.ndarray
    length: int
    source: Ids

    @property
    def passes(self) -> int:
        return int(np.count_nonzero(self.states))

    @cached_property
    def finished(self) -> list[DecodingPath]:
        return self._at(self._last, self.states[self._last].nonzero()[0])

    def dropped(self) -> list[DecodingPath]:
        """The paths that no state of the next step came from."""
        found = []
        for step in range(self._last):
            parents = self.history.parent[step + 1, self.first + self.states[step + 1].nonzero()[0]] - self.first
            found += self._at(step, np.setdiff1d(self.states[step].nonzero()[0], parents))
        return found

    @cached_property
    def _last(self) -> int:
        return int(np.count_nonzero(self.states[:, 0])) - 1

    def _at(self, step: int, slots: np.ndarray) -> list[DecodingPath]:
        return [
            DecodingPath(self.history, step, self.first + slot, self.first, self.length, self.source)
            for slot in slots.tolist()
        ]


class Trace:
    """The `states` of a search on the device, while they are being copied to the host."""

    def __init__(self, states: list[SearchState], starts: Sequence[Start], beam: int, sources: Sequence[Ids]) -> None:
        self.states, self.starts, self.beam, self.sources = states, starts, beam, sources
        tokens, *rest = (torch.stack([getattr(state, name) for state in states]) for name in History._fields)
        self.download = Download(tokens.int(), *rest)

    def beams(self) -> list[Beam]:
        """Wait for the copy, and give each start's beam."""
        history = History(*self.download.wait())
        states = history.masked.any(-1).reshape(len(history.masked), -1, self.beam)
        return [
            Beam(history, i * self.beam, states[:, i], len(start.target), self.sources[start.source])
            for i, start in enumerate(self.starts)
        ]
