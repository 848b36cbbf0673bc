"""From texts to scores: fitting contexts to the model, and batching."""

import logging
from collections.abc import Iterator, Sequence

import torch

from pathmlm.decoding.probing import Prober
from pathmlm.decoding.scorers import SCORERS, Score
from pathmlm.decoding.settings import Scoring
from pathmlm.errors import InputError, some_rows
from pathmlm.model.batch import Batch
from pathmlm.model.layout import Continuation, Layout
from pathmlm.model.network import Network

log = logging.getLogger(__name__)


def prepare(layout: Layout, pairs: Sequence[tuple[str, str]], settings: Scoring) -> tuple[list[Continuation], int]:
    """Tokenise (context, continuation) pairs. Also returns how many contexts lost their left end."""
    texts = [layout.continuation(context, text, settings.trailing_masks) for context, text in pairs]
    too_long = [i for i, text in enumerate(texts, 1) if len(text.source) + len(text.target) > layout.max_length]
    if too_long:
        found = f"{some_rows(too_long, len(texts))} to score are over the model's {layout.max_length} tokens."
        if not settings.truncate:
            raise InputError(f"{found} Set truncate to true to cut the left end of their contexts.")
        log.warning("%s Cutting the left end of their contexts.", found)
    fitted = [t._replace(source=layout.shorten(t.source, layout.max_length - len(t.target), "end")) for t in texts]
    return fitted, len(too_long)


def score(network: Network, texts: Sequence[Continuation], settings: Scoring) -> Iterator[Score]:
    """One score per text, in order."""
    for at in range(0, len(texts), settings.batch_size):
        chunk = texts[at : at + settings.batch_size]
        batch = Batch.of([text.source for text in chunk], [text.target for text in chunk], network.device)
        with torch.no_grad():
            cache = network(batch.source).cache
        yield from SCORERS[settings.scorer](Prober(network, batch, cache), chunk, settings)
