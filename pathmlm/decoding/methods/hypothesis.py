"""A text that grows until it closes, meets a stop string or reaches `max_tokens`."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pathmlm.decoding.settings import Decoding
from pathmlm.model.batch import Ids
from pathmlm.model.layout import Layout


class Hypothesis(NamedTuple):
    tokens: Ids = ()
    logp: tuple[float, ...] = ()
    ended: bool = False

    @property
    def score(self) -> float:
        return fmean(self.logp)

    def extended(self, tokens: Ids, logp: Sequence[float], layout: Layout, settings: Decoding) -> "Hypothesis":
        longer = Hypothesis(self.tokens + tokens, (*self.logp, *logp))
        ended = tokens[-1] == layout.sep_id or len(longer.tokens) >= settings.max_tokens
        return longer._replace(ended=ended or (bool(settings.stop) and longer._until_stop(layout, settings)[1]))

    def text(self, layout: Layout, settings: Decoding) -> str:
        return self._until_stop(layout, settings)[0].strip()

    def _until_stop(self, layout: Layout, settings: Decoding) -> tuple[str, bool]:
        text = layout.detokenize(self.tokens, skip_special_tokens=True)
        if not layout.has_newline:
            text = re.sub(r" ?\\ ?n\b ?", "\n", text)
        return before_stop(text.lstrip() if settings.skip_blank else text, settings.stop)


def before_stop(text: str, stops: Sequence[str]) -> tuple[str, bool]:
    """The text before its first stop string, and whether it has one."""
    end = min((text.index(stop) for stop in stops if stop in text), default=None)
    return text[:end], end is not None
