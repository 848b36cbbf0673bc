"""One batch of sources through the search: their lengths, their paths and the final choice."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from pathmlm.decoding.candidates import Candidate
from pathmlm.decoding.choice import CHOICES
from pathmlm.decoding.fixed import search_for
from pathmlm.decoding.results import Generation
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.decoding.state import Start
from pathmlm.model.batch import Ids, Tokens
from pathmlm.model.layout import Layout
from pathmlm.model.network import Network, Output
from pathmlm.randomness import seed_at


class Job(NamedTuple):
    """A source with its masked target, or None where the method finds the length."""

    source: Ids
    target: Ids | None
    seed: int = 0
    traced: bool = False
    """Whether its result is to carry its trails."""


class Outcome(NamedTuple):
    """Everything that the search found for one job."""

    best: Candidate
    candidates: list[Candidate]
    dropped: list[Candidate]
    passes: int

    def generation(self, text: str, layout: Layout, traced: bool) -> Generation:
        others = [candidate for candidate in self.candidates if candidate is not self.best]
        paths = [self.best, *others, *self.dropped] if traced else []
        trails = tuple(path.trail(layout, finished=i <= len(others)) for i, path in enumerate(paths))
        return Generation(text, self.best.score, self.passes, self.best.path, trails)


def parallel(network: Network, settings: Decoding, jobs: Sequence[Job]) -> list[Generation]:
    found = zip(jobs, search_jobs(search_for(network, settings), jobs), strict=True)
    return [one.generation(network.layout.decode(one.best.tokens), network.layout, job.traced) for job, one in found]


@torch.no_grad()
def search_jobs(search: Search, jobs: Sequence[Job]) -> list[Outcome]:
    network, settings = search.network, search.settings
    source = Tokens.of([job.source for job in jobs], network.device)
    predicts = jobs[0].target is None
    encoded = network(source, predict_length=predicts) if predicts or network.compiles else Output(cache=[])
    starts = []
    for row, job in enumerate(jobs):
        targets = [job.target]
        if job.target is None:
            assert encoded.length_logits is not None
            # From 2, which is one token and the closing one.
            logits = encoded.length_logits[row, 2 : network.layout.max_length - len(job.source) + 1]
            likeliest = logits.argsort(descending=True, stable=True)[: settings.lengths] + 2
            targets = [network.layout.blank(length) for length in likeliest.tolist()]
        starts += [Start(row, t, seed_at(job.seed, len(t), i)) for t in targets if t for i in range(settings.samples)]
    pools: list[list[Candidate]] = [[] for _ in jobs]
    dropped: list[list[Candidate]] = [[] for _ in jobs]
    passes = [0] * len(jobs)
    for start, paths in zip(starts, search.run(source, encoded.cache, starts, jobs[0].traced), strict=True):
        pools[start.owner] += paths.finished
        dropped[start.owner] += paths.dropped
        passes[start.owner] += paths.passes
    verdicts = CHOICES[settings.choice](network, source, encoded.cache, pools)
    return [
        Outcome(max(zip(worths, pool, strict=True), key=lambda p: (p[0], p[1].score))[1], pool, lost, count + extra)
        for pool, lost, count, (worths, extra) in zip(pools, dropped, passes, verdicts, strict=True)
    ]
