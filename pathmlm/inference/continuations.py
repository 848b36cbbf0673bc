"""From texts to scores: fitting contexts to the model, and batching."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from pathmlm.data.schema.prompts import Source, prompt_for
from pathmlm.errors import InputError, RowCount, check_number
from pathmlm.inference.devices import Executor
from pathmlm.model.network import Network
from pathmlm.model.runtime.memory import batch_limit, inference_cost
from pathmlm.model.runtime.transfer import download
from pathmlm.scoring.config import Scoring
from pathmlm.scoring.likelihood import GoldTexts
from pathmlm.scoring.scorers import scorer_for
from pathmlm.sequences import batched_within
from pathmlm.text.layout import Continuation, Layout

log = logging.getLogger(__name__)

WINDOW = 32


class Score(NamedTuple):
    logp: float
    greedy: bool
    """Whether every token was the most probable one wherever it was read."""


def prepare(layout: Layout, pairs: Sequence[tuple[Source, str]], settings: Scoring) -> tuple[list[Continuation], int]:
    """Tokenise (context, continuation) pairs. Also returns how many contexts lost their left end."""
    texts = [
        layout.continuation(prompt_for(layout, context).text, text, settings.trailing_masks) for context, text in pairs
    ]
    least = layout.max_length // 4
    if crowding := RowCount(len(t.target) + min(len(t.source), least) > layout.max_length for t in texts):
        raise InputError(
            f"{crowding} to score leave next to none of the model's {layout.max_length} tokens for their context. "
            "Shorten those options or continuations, or use a model that holds more."
        )
    cut = count_long((len(text.source) + len(text.target) for text in texts), layout, settings)
    return [_fitted(layout, text) for text in texts], cut


def _fitted(layout: Layout, text: Continuation) -> Continuation:
    """Cut the context's left end. A target grows where it had copied from there."""
    source, target = text.source, text.target
    while len(source) + len(target) > layout.max_length:
        source = layout.shorten(source, layout.max_length - len(target), "end")
        target = layout.codec.moved(text.target, text.source, source)
    return Continuation(source, target, text.scored + len(target) - len(text.target))


def windows(layout: Layout, text: str, settings: Scoring) -> list[Continuation]:
    """A whole text as continuations that score each token once, each after as much as fits of what precedes it."""
    if layout.kind == "pair":
        raise InputError(
            "a model that was trained on pairs gives no likelihood of a running text. Choose another task."
        )
    ids, size = layout.encode([text])[0], min(WINDOW, layout.max_length // 2)
    room = layout.max_length - size - settings.trailing_masks - 2
    starts = range(0, len(ids), size)
    return [layout.running(ids[max(0, at - room) : at], ids[at : at + size], settings.trailing_masks) for at in starts]


def score(texts: Sequence[Continuation], settings: Scoring, executor: Executor) -> Iterator[Score]:
    """One score per text, in order."""
    config, prefix = executor.network.backbone.config, executor.network.layout.attention == "prefix"

    @cache
    def limit(source: int, target: int, scored: int) -> int:
        cost = inference_cost(config, prefix, source, target, scorer_for(settings).copies(scored, settings))
        return batch_limit(cost, executor.device, settings.batch_size)

    batches = batched_within((text, limit(len(text.source), len(text.target), text.scored)) for text in texts)
    return chain.from_iterable(executor.map(partial(_score_batch, settings), batches))


def _score_batch(settings: Scoring, network: Network, texts: Sequence[Continuation]) -> list[Score]:
    """Score one batch. An empty continuation is certain."""
    scores: Iterator[Score] = iter(())
    if scored := [text for text in texts if text.scored]:
        gold = GoldTexts.of(network, scored)
        logp, greedy = download(*scorer_for(settings).score(gold, scored, settings))
        scores = map(Score, map(check_number, logp.tolist()), greedy.tolist())
    return [next(scores) if text.scored else Score(0.0, True) for text in texts]


def count_long(lengths: Iterable[int], layout: Layout, settings: Scoring) -> int:
    """Refuse, or with `truncate` count, the texts that are longer than the model."""
    if long := RowCount(length > layout.max_length for length in lengths):
        found = f"{long} to score are over the model's {layout.max_length} tokens."
        if not settings.truncate:
            raise InputError(f"{found} Set truncate to true to cut the left end of their contexts.")
        options = ", and the ends of options that take over half of them" * (settings.scorer == "choice")
        log.warning("%s Cutting the left end of their contexts%s.", found, options)
    return long.count
