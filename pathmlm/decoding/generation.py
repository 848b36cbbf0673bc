"""From texts to searches and back: lengths, batches, the final choice."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch

from pathmlm.decoding.candidates import Candidate
from pathmlm.decoding.choice import CHOICES
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.decoding.state import Start
from pathmlm.errors import InputError, some_rows
from pathmlm.model.batch import Ids, Tokens
from pathmlm.model.heads import LengthHead
from pathmlm.model.network import Network
from pathmlm.randomness import seed_at

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generation:
    """A generated text."""

    text: str
    score: float
    """The mean log-probability that its tokens had when they were last predicted."""
    passes: int
    """How many target states went through the model for this input, over all lengths and paths."""
    path: tuple[tuple[int, ...], ...]
    """The token positions that were re-masked after each step but the last."""


class Job(NamedTuple):
    """A source with its masked target, or None to predict the length."""

    source: Ids
    target: Ids | None


class Outcome(NamedTuple):
    """Everything that the search found for one job."""

    best: Candidate
    candidates: list[Candidate]
    passes: int

    def generation(self, text: str) -> Generation:
        return Generation(text, self.best.score, self.passes, self.best.path)


def generate(network: Network, texts: Sequence[str], settings: Decoding) -> Iterator[Generation]:
    """One result per text, in order. All texts are checked at the call, before any is decoded."""
    outcomes = decode(Search(network, settings), jobs_for(network, texts, settings))
    return (outcome.generation(network.layout.decode(outcome.best.tokens)) for outcome in outcomes)


def jobs_for(network: Network, texts: Sequence[str], settings: Decoding) -> list[Job]:
    """Tokenise sources, and see that each leaves room for its target."""
    layout = network.layout
    if settings.length is None and "length" not in network.heads:
        raise InputError("this model was not trained on pairs, so it cannot predict a length. Set length (--length N).")
    target = None if settings.length is None else layout.blank(settings.length)
    room = (
        len(target) if target else min(cast(LengthHead, network.heads["length"]).usual_limit(), layout.max_length // 2)
    )
    limit = layout.max_length - room
    if limit < len(layout.sources([""])[0]):
        raise InputError(f"length {settings.length} does not fit the model's {layout.max_length} tokens. Lower it.")
    sources = layout.sources(texts)
    if too_long := [number for number, source in enumerate(sources, 1) if len(source) > limit]:
        found = (
            f"{some_rows(too_long, len(sources))} are over {limit} tokens (the model holds {layout.max_length}, "
            f"and the target needs {room})."
        )
        if not settings.truncate:
            raise InputError(f"{found} Set truncate (--truncate true) to cut them.")
        log.warning("%s Cutting them.", found)
    # A pair's source is cut as in training; a running text keeps the end that is being continued.
    return [Job(layout.shorten(s, limit, "start" if layout.kind == "pair" else "end"), target) for s in sources]


def decode(search: Search, jobs: Sequence[Job]) -> Iterator[Outcome]:
    """Search in batches. A job's random draws depend on its own tokens, and on how often it has come before."""
    settings, seen, seeds = search.settings, Counter[Job](), []
    for job in jobs:
        seeds.append(seed_at(settings.seed, job.source, job.target or (), seen[job]))
        seen[job] += 1
    for at in range(0, len(jobs), settings.batch_size):
        yield from _decode_batch(search, jobs[at : at + settings.batch_size], seeds[at : at + settings.batch_size])


@torch.no_grad()
def _decode_batch(search: Search, jobs: Sequence[Job], seeds: Sequence[int]) -> list[Outcome]:
    network, settings = search.network, search.settings
    source = Tokens.of([job.source for job in jobs], network.device)
    encoded = network(source, predict_length=jobs[0].target is None)
    starts = []
    for row, job in enumerate(jobs):
        targets = [job.target]
        if job.target is None:
            # From 2, which is one token and the closing one.
            logits = encoded.length_logits[row, 2 : network.layout.max_length - len(job.source) + 1]
            likeliest = logits.argsort(descending=True, stable=True)[: settings.lengths] + 2
            targets = [network.layout.blank(length) for length in likeliest.tolist()]
        starts += [Start(row, t, seed_at(seeds[row], len(t), i)) for t in targets if t for i in range(settings.samples)]
    pools: list[list[Candidate]] = [[] for _ in jobs]
    passes = [0] * len(jobs)
    for start, candidates, count in zip(starts, *search.run(source, encoded.cache, starts), strict=True):
        pools[start.owner] += candidates
        passes[start.owner] += count
    verdicts = CHOICES[settings.choice](network, source, encoded.cache, pools)
    return [
        Outcome(max(zip(worths, pool, strict=True), key=lambda pair: (pair[0], pair[1].score))[1], pool, count + extra)
        for pool, count, (worths, extra) in zip(pools, passes, verdicts, strict=True)
    ]
