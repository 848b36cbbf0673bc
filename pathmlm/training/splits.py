"""A run's training and validation data, tokenised or streamed as the settings say."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning import Trainer

from pathmlm.data.cache import cached
from pathmlm.data.readers.shards import fingerprint_of
from pathmlm.data.rows import Corpus, Row
from pathmlm.data.sampler import Item, Position, Streaming, from_store
from pathmlm.data.store import Store
from pathmlm.data.tokenizing import Tokenizing
from pathmlm.errors import InputError
from pathmlm.model.layout import Layout
from pathmlm.model.network import Network
from pathmlm.training.config import TrainConfig
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.teacher import distil

log = logging.getLogger(__name__)


class Splits:
    """Opening it only looks at the files. `tokenise` does the work."""

    def __init__(self, config: TrainConfig) -> None:
        self.config, data = config, config.data
        assert data.train is not None
        self.corpus = Corpus(data.train, data.columns, "data.columns", "train", data.streaming)
        self.given = Corpus(data.validation, data.columns, "data.columns", "validation") if data.validation else None
        if self.given and self.given.kind != self.corpus.kind:
            raise InputError(
                f"of {data.train} and {data.validation}, only one has sources. Give both the same columns."
            )
        self.fingerprint = fingerprint_of(self.corpus.shards, whole=not data.streaming)
        self.distils = config.stage == "path" and config.path.teacher.sources != 0 and self.corpus.kind == "pair"
        if self.distils and data.streaming and config.path.teacher.sources is None:
            raise InputError("the teacher cannot decode all of a stream. Set path.teacher.sources.")
        self.train: Store
        """All the training examples or, of a stream, the first window's."""
        self.validation: Store | None = None
        self.held_out: list[Row] = []
        self.stream: Streaming | None = None

    def tokenise(self, layout: Layout) -> None:
        data = self.config.data
        limit = data.max_length or layout.max_length
        if limit > layout.max_length:
            raise InputError(f"data.max_length is {limit}, but the model holds {layout.max_length} tokens. Lower it.")
        how = Tokenizing(layout, limit, data.truncate, data.pack)
        if not data.streaming:
            self.train, self.held_out = cached(self.corpus, self.fingerprint, how, data.holdout, Path(data.cache_dir))
        elif self.distils:
            self.train = how.store(self._first_sources(), self.corpus.name).finish()
        else:
            self.stream = Streaming(self.corpus, how, data.shuffle_window, self.config.seed)
            self.train = next(self.stream.windows(Position(), quiet=True))[1]
        if self.given or self.held_out:
            name = (self.given or self.corpus).name
            self.validation = how.store(self.given.rows() if self.given else self.held_out, name).finish()
        for store, corpus in ((self.train, self.corpus), (self.validation, self.given or self.corpus)):
            if store is not None and not len(store):
                raise InputError(f"{corpus.name}: every row has an empty source or target.")
            for note in store.facts["notes"] if store and not (self.stream and store is self.train) else []:
                log.warning("%s", note)

    def epoch_size(self) -> int | None:
        """The items in an epoch. A teacher's output is repeated, with other masks, for each target slot."""
        if not self.distils:
            return None if self.stream else len(self.train)
        sources = self.train.source_count()
        return min(sources, self.config.path.teacher.sources or sources) * self.config.data.targets_per_source

    def items(self, checkpoint: dict[str, Any] | None, teaching: tuple[Network, Trainer] | None) -> Iterator[Item]:
        """From the checkpoint's step on. `teaching` is the teacher, and the trainer whose ranks share its work."""
        config, store = self.config, self.train
        together, step = config.data.targets_per_source, checkpoint["global_step"] if checkpoint else 0
        if self.stream:
            return self.stream.items(together, Position(**checkpoint["position"]) if checkpoint else Position())
        if self.distils and teaching:
            store = distil(*teaching, store, config.path.teacher, find_reward(config.path.reward), together)
        return from_store(store, self.train.references, config.seed, together, step * config.data.global_batch_size)

    def _first_sources(self) -> Iterator[Row]:
        sources: set[str | None] = set()
        for row in self.corpus.rows():
            sources.add(row.source)
            if len(sources) > (self.config.path.teacher.sources or 0):
                return
            yield row
