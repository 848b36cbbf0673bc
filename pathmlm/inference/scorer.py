"""From texts to scores: fitting contexts to the model, and batching."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import torch

from pathmlm.decoding.probing import Prober
from pathmlm.errors import InputError, RowCount
from pathmlm.inference.devices import Spread
from pathmlm.model.batch import Batch
from pathmlm.model.layout import Continuation, Layout
from pathmlm.model.network import Network
from pathmlm.scoring.scorers import SCORERS, Score
from pathmlm.scoring.settings import Scoring
from pathmlm.sequences import batched

log = logging.getLogger(__name__)

WINDOW = 32


def prepare(layout: Layout, pairs: Sequence[tuple[str, str]], settings: Scoring) -> tuple[list[Continuation], int]:
    """Tokenise (context, continuation) pairs. Also returns how many contexts lost their left end."""
    texts = [layout.continuation(context, text, settings.trailing_masks) for context, text in pairs]
    too_long = RowCount(len(text.source) + len(text.target) > layout.max_length for text in texts)
    if too_long:
        found = f"{too_long} to score are over the model's {layout.max_length} tokens."
        if not settings.truncate:
            raise InputError(f"{found} Set truncate to true to cut the left end of their contexts.")
        log.warning("%s Cutting the left end of their contexts.", found)
    fitted = [t._replace(source=layout.shorten(t.source, layout.max_length - len(t.target), "end")) for t in texts]
    return fitted, too_long.count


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


def score(texts: Sequence[Continuation], settings: Scoring, spread: Spread) -> Iterator[Score]:
    """One score per text, in order."""
    return chain.from_iterable(spread(partial(_score_batch, settings), batched(texts, settings.batch_size)))


@torch.no_grad()
def _score_batch(settings: Scoring, network: Network, texts: Sequence[Continuation]) -> list[Score]:
    batch = Batch.of([text.source for text in texts], [text.target for text in texts], network.device)
    return SCORERS[settings.scorer](Prober(network, batch, network(batch.source).cache), texts, settings)
