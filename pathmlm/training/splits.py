"""A run's training and validation data, tokenised or streamed as the settings say."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pathmlm.data.cache import cached
from pathmlm.data.readers.shards import fingerprint_of
from pathmlm.data.rows import Corpus, Row
from pathmlm.data.sampler import Position, Streaming
from pathmlm.data.store import Store
from pathmlm.data.tokenizing import Tokenizing
from pathmlm.errors import InputError
from pathmlm.model.layout import Layout
from pathmlm.training.config import DataConfig, TrainConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpora:
    """The files, looked at but not yet read."""

    train: Corpus
    validation: Corpus | None
    fingerprint: str


@dataclass(frozen=True)
class Splits:
    train: Store
    """All the training examples or, of a stream, the first window's."""
    validation: Store | None
    held_out: list[Row]
    stream: Streaming | None
    longest: int
    """No item has more tokens."""


def open_corpora(data: DataConfig) -> Corpora:
    assert data.train is not None
    train = Corpus(data.train, data.columns, "data.columns", "train", data.streaming)
    validation = Corpus(data.validation, data.columns, "data.columns", "validation") if data.validation else None
    if validation and validation.kind != train.kind:
        raise InputError(f"of {data.train} and {data.validation}, only one has sources. Give both the same columns.")
    return Corpora(train, validation, fingerprint_of(train.shards, whole=not data.streaming))


def tokenize(corpora: Corpora, config: TrainConfig, layout: Layout, first_sources: int | None = None) -> Splits:
    """With `first_sources`, a stream is read only until it has given that many."""
    data, corpus = config.data, corpora.train
    limit = data.max_length or layout.max_length
    if limit > layout.max_length:
        raise InputError(f"data.max_length is {limit}, but the model holds {layout.max_length} tokens. Lower it.")
    how, stream = Tokenizing(layout, limit, data.truncate, data.pack), None
    held_out: list[Row] = []
    if not data.streaming:
        train, held_out = cached(corpus, corpora.fingerprint, how, data.holdout, Path(data.cache_dir))
    elif first_sources:
        train = how.store(_until(corpus.rows(), first_sources), corpus.name).finish()
    else:
        stream = Streaming(corpus, how, data.shuffle_window, config.seed)
        train = next(stream.windows(Position(), quiet=True))[1]
    _check(train, corpus.name, quiet=stream is not None)
    validation, name = None, (corpora.validation or corpus).name
    if corpora.validation or held_out:
        validation = how.store(corpora.validation.rows() if corpora.validation else held_out, name).finish()
        _check(validation, name)
    if not stream and not (data.pack and corpus.kind == "text"):
        limit = min(limit, sum(max(dict(train.facts[part])) for part in ("source", "target")))
    return Splits(train, validation, held_out, stream, limit)


def _check(store: Store, name: str, quiet: bool = False) -> None:
    if not len(store):
        raise InputError(f"{name}: every row has an empty source or target.")
    for note in [] if quiet else store.facts["notes"]:
        log.warning("%s", note)


def _until(rows: Iterator[Row], count: int) -> Iterator[Row]:
    """The rows of the first `count` sources."""
    sources: set[str | None] = set()
    for row in rows:
        sources.add(row.source)
        if len(sources) > count:
            return
        yield row
