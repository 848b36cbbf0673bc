"""A text that grows until it closes, meets a stop string or reaches `max_tokens`."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pathmlm.text.stops import Stops
from pathmlm.text.tokenizer import Ids


class Hypothesis(NamedTuple):
    source: Ids
    tokens: Ids = ()
    logp: tuple[float, ...] = ()
    ended: bool = False

    @property
    def score(self) -> float:
        return fmean(self.logp)

    def extended(self, tokens: Ids, logp: Sequence[float], stops: Stops, max_tokens: int) -> "Hypothesis":
        longer = self.tokens + tokens
        ended = tokens[-1] == stops.layout.sep_id or len(longer) >= max_tokens
        ended = ended or (stops.pattern is not None and stops.text(self.source, longer)[1])
        return Hypothesis(self.source, longer, (*self.logp, *logp), ended)

    def text(self, stops: Stops) -> str:
        return stops.text(self.source, self.tokens)[0]
