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
    """The filled states on the host: [steps, rows, width], and [steps, rows] from `parent` on."""

    tokens: np.ndarray
    logp: np.ndarray
    masked: np.ndarray
    parent: np.ndarray
    length: np.ndarray
    value: np.ndarray | None = None
    """Of a search by forks."""


@dataclass(eq=False)
class DecodingPath:
    """A path, up to its `row` of the history at its `last` step, counted from 0."""

    history: History
    last: int
    row: int
    source: Ids

    @property
    def length(self) -> int:
        return int(self.history.length[self.last, self.row])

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
        return History(tokens, logp, masked, *(own[at] for own in self.history[3:] if own is not None))

    @cached_property
    def tokens(self) -> Ids:
        return tuple(self.history.tokens[self.last, self.row, : self.length].tolist())

    @cached_property
    def free(self) -> np.ndarray:
        """The positions that were generated."""
        return self.history.masked[0, self.rows[0]].nonzero()[0]

    @cached_property
    def score(self) -> float:
        """Its value, or else the mean log-probability that the generated tokens had when they were last predicted."""
        if self.history.value is not None:
            return check_number(float(self.history.value[self.last, self.row]))
        return check_number(sum(self.history.logp[self.last, self.row].tolist()) / len(self.free))  # the rest are 0

    @property
    def path(self) -> tuple[tuple[int, ...], ...]:
        """The positions that were re-masked after each step but the last."""
        later = enumerate(self.rows[1:], 1)
        return tuple(tuple(self.history.masked[step, row].nonzero()[0].tolist()) for step, row in later)

    @property
    def is_continued(self) -> bool:
        """Whether a state of the next step came from its last."""
        masked, parent = (grid[self.last + 1 :][:1] for grid in self.history[2:4])
        return bool((masked.any(-1) & (parent == self.row)).any())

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
        values = () if self.steps.value is None else tuple(self.steps.value.tolist())
        return PathFrames(tuple(frames), self.score, finished, values)


@dataclass
class Beam:
    """What became of one start. `states` [steps, beam] tells which of its rows, from `first` on, held a path."""

    history: History
    first: int
    states: np.ndarray
    start: Start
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
        return [DecodingPath(self.history, step, self.first + slot, self.source) for slot in slots.tolist()]


class ForkedBeam(Beam):
    """Of a search by forks, where a pass gives several states, and a path may end at any step."""

    @property
    def passes(self) -> int:
        return 1 + len(self.start.rivals) + int(np.count_nonzero(self.states[: self._last]))

    @cached_property
    def finished(self) -> list[DecodingPath]:
        return [path for step, held in enumerate(self.states) for path in self._at(step, held.nonzero()[0])]

    def dropped(self) -> list[DecodingPath]:
        return []


class Trace:
    """The `states` of a search on the device, while they are being copied to the host."""

    def __init__(self, states: list[SearchState], starts: Sequence[Start], beam: int, sources: Sequence[Ids]) -> None:
        self.states, self.starts, self.beam, self.sources = states, starts, beam, sources
        names = "tokens", "logp", "masked", "parent", "real", *["value"] * (states[0].value is not None)
        tokens, logp, masked, parent, real, *value = (
            torch.stack([getattr(one, name) for one in states]) for name in names
        )
        self.download = Download(tokens.int(), logp, masked, parent, real.sum(-1), *value)

    def beams(self) -> list[Beam]:
        """Wait for the copy, and give each start's beam."""
        history = History(*self.download.wait())
        states = history.masked.any(-1).reshape(len(history.masked), -1, self.beam)
        kind = Beam if history.value is None else ForkedBeam
        return [
            kind(history, i * self.beam, states[:, i], start, self.sources[start.source])
            for i, start in enumerate(self.starts)
        ]
