"""From texts to jobs, and from jobs to results, by whichever method suits the model."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import cast

from pathmlm.decoding.continuing import blocks, left_to_right, with_literal_newlines
from pathmlm.decoding.methods.gibbs import gibbs
from pathmlm.decoding.methods.parallel import Job, parallel
from pathmlm.decoding.results import Generation
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError, RowCount, refuse
from pathmlm.inference.devices import Spread, here
from pathmlm.model.heads import LengthHead
from pathmlm.model.network import Network
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched

log = logging.getLogger(__name__)

METHODS: dict[str, Callable[[Network, Decoding, Sequence[Job]], list[Generation]]] = {
    "parallel": parallel,
    "blocks": blocks,
    "left_to_right": left_to_right,
    "gibbs": gibbs,
}
GIBBS_LENGTH = 40  # as published


class Generator:
    """A network with settings that are known to suit it."""

    def __init__(self, network: Network, settings: Decoding, spread: Spread | None = None) -> None:
        self.layout, self.spread = network.layout, spread or here(network)
        self.settings = settings = _resolved(network, settings)
        length = settings.length or (GIBBS_LENGTH if settings.method == "gibbs" else None)
        self.target = None if length is None else self.layout.blank(length)
        if self.target:
            self.room = len(self.target)
        elif settings.method == "parallel":
            self.room = min(cast(LengthHead, network.heads["length"]).usual_limit(), self.layout.max_length // 2)
        else:
            tail = self.layout.blank(settings.trailing_masks) if settings.method == "left_to_right" else ()
            self.room = settings.max_tokens + len(tail)
        self.limit = self.layout.max_length - self.room
        if self.limit < len(self.layout.sources([""])[0]):
            asked = f"length {length}" if length else f"max_tokens {settings.max_tokens}"
            raise InputError(f"{asked} does not fit the model's {self.layout.max_length} tokens. Lower it.")

    def check(self, numbered: Iterable[tuple[int | str, str]]) -> RowCount:
        """Refuse, or with `truncate` count, the sources that leave no room for a target."""
        long = RowCount()
        for chunk in batched(numbered, 256):
            for (number, _), source in zip(chunk, self._sources([text for _, text in chunk]), strict=True):
                long.see(number, len(source) > self.limit)
        if long:
            found = f"{long} are over {self.limit} tokens (the model holds {self.layout.max_length}, and the target"
            found += f" needs {self.room})."
            if not self.settings.truncate:
                raise InputError(f"{found} Set truncate (--truncate true) to cut them.")
            log.warning("%s Cutting them.", found)
        return long

    def run(self, texts: Iterable[str], skip: int = 0, traced: bool = False) -> Iterator[Generation]:
        """One result for each checked text after the first `skip`, in order, holding a few batches at a time."""
        # A pair's source is cut as in training; a running text keeps the end that is being continued.
        keep = "start" if self.layout.kind == "pair" else "end"
        sources = chain.from_iterable(map(self._sources, batched(texts, self.settings.batch_size)))
        jobs = (Job(self.layout.shorten(source, self.limit, keep), self.target, traced=traced) for source in sources)  # type: ignore[arg-type]
        return run_jobs(jobs, self.settings, self.spread, skip)

    def _sources(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        if self.settings.method == "left_to_right":
            texts = [with_literal_newlines(self.layout, text) for text in texts]
        # A space at the end would be a token of its own, where the next word's token holds one.
        return self.layout.sources(texts if self.layout.kind == "pair" else [text.rstrip(" ") for text in texts])


def run_jobs(jobs: Iterable[Job], settings: Decoding, spread: Spread, skip: int = 0) -> Iterator[Generation]:
    batches = batched(islice(seeded(jobs, settings), skip, None), settings.batch_size)
    return chain.from_iterable(spread(partial(_decode, settings), batches))


def seeded(jobs: Iterable[Job], settings: Decoding) -> Iterator[Job]:
    """A job's random draws depend on its own tokens, and on how often it has come before."""
    seen: Counter[int] = Counter()
    for job in jobs:
        if settings.is_random:  # else nothing is remembered
            key = seed_at(job.source, job.target or ())
            job = job._replace(seed=seed_at(settings.seed, job.source, job.target or (), seen[key]))
            seen[key] += 1
        yield job


def _decode(settings: Decoding, network: Network, jobs: Sequence[Job]) -> list[Generation]:
    return METHODS[settings.method or "parallel"](network, settings, jobs)


def _resolved(network: Network, settings: Decoding) -> Decoding:
    """With the model's default method and order spelt out."""
    kind = network.layout.kind
    natural = "parallel" if settings.length or kind == "pair" else "blocks" if kind == "suffix" else "left_to_right"
    method = settings.method or natural
    if method == "parallel" and settings.length is None and "length" not in network.heads:
        raise InputError("this model was not trained on pairs, so it cannot predict a length. Set length (--length N).")
    if method == "blocks" and kind != "suffix":
        raise InputError("method `blocks` needs a model that was trained with `prefix_suffix`. Choose another.")
    if method != "parallel" and kind == "pair":
        raise InputError(f"a model that was trained on pairs writes whole targets. Leave out method `{method}`.")
    refuse(settings.idle_under(method))
    settings = replace(settings, method=method)
    return Search(network, settings).settings if method in ("parallel", "blocks") else settings
