"""Whole targets at once: their lengths, their paths and the final choice."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from pathmlm.decoding.choice import CHOICES
from pathmlm.decoding.engine import Engine
from pathmlm.decoding.judge import judge_for, judged
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding
from pathmlm.decoding.state import Start
from pathmlm.decoding.trace import Candidate, Paths
from pathmlm.model.batch import Ids
from pathmlm.model.heads import LengthHead
from pathmlm.model.layout import Layout
from pathmlm.model.memory import Cost, batch_limit, check_fit
from pathmlm.model.network import Network
from pathmlm.model.packing import Sources
from pathmlm.model.transfer import download, upload
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched_within
from pathmlm.views.frames import PathFrames

SHORTEST = 2  # one token and the closing one


class Outcome(NamedTuple):
    """Everything that the search found for one job."""

    best: Candidate
    candidates: list[Candidate]
    starts: list[Paths]
    passes: int

    def generation(self, text: str, layout: Layout, traced: bool) -> Generation:
        draw = partial(self._frames, layout) if traced else None
        return Generation(text, self.best.score, self.passes, self.best.path, draw)

    def _frames(self, layout: Layout) -> list[PathFrames]:
        finished = [self.best, *(candidate for candidate in self.candidates if candidate is not self.best)]
        dropped = (path.frames(layout, finished=False) for start in self.starts for path in start.dropped())
        return [*(path.frames(layout) for path in finished), *dropped]


class Parallel(DecodingMethod):
    closes_anywhere = False

    def __init__(self, network: Network, settings: Decoding) -> None:
        self.engine = Engine(network, settings, closes_anywhere=self.closes_anywhere)
        self.judge = judge_for(network, settings.judge) if settings.judge else None
        super().__init__(network, self.engine.settings)

    @cached_property
    def room(self) -> int:
        if self.target:
            return len(self.target)
        return min(self.network.head(LengthHead).usual_limit(), self.layout.max_length // 2)

    def cost(self, source: int, target: int, device: torch.device) -> Cost:
        return self._start_cost(source, target, device).times(self.settings.lengths * self.settings.samples)

    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        found = zip(jobs, self.search(jobs), strict=True)
        return [
            one.generation(self.layout.decode(one.best.tokens, job.source), self.layout, job.traced)
            for job, one in found
        ]

    def search(self, jobs: Sequence[Job]) -> list[Outcome]:
        network, samples = self.network, range(self.settings.samples)
        sources, owners = network.sources([job.source for job in jobs], bucketed=network.compiles)
        likeliest = self.likeliest_targets(sources) if jobs[0].target is None else []
        starts = [
            [
                Start(owner, target, seed_at(job.seed, len(target), sample))
                for target in ([job.target] if job.target else likeliest[owner])
                for sample in samples
            ]
            for job, owner in zip(jobs, owners.tolist(), strict=True)
        ]
        found = iter(self._paths(sources, [start for own in starts for start in own]))
        paths = [[next(found) for _ in own] for own in starts]
        pools = [[candidate for start in own for candidate in start.finished] for own in paths]
        if self.judge:
            texts = [
                [self.layout.decode(c.tokens, j.source) for c in pool] for j, pool in zip(jobs, pools, strict=True)
            ]
            verdicts = judged(self.judge, [job.prompt for job in jobs], texts)
        else:
            verdicts = CHOICES[self.settings.choice](network, sources, owners, pools)
        outcomes = []
        for own, pool, (worths, extra) in zip(paths, pools, verdicts, strict=True):
            _, best = max(zip(worths, pool, strict=True), key=lambda pair: (pair[0], pair[1].score))
            outcomes.append(Outcome(best, pool, own, sum(start.passes for start in own) + extra))
        return outcomes

    def likeliest_targets(self, sources: Sources) -> list[list[Ids]]:
        """For each source, blanks of the likeliest lengths that fit behind it."""
        logits, longest = self.engine.length_logits(sources), self.layout.max_length - sources.lengths
        lengths = torch.arange(logits.shape[1], device=logits.device)
        logits = logits.masked_fill(lengths > upload(longest[:, None], logits.device), -torch.inf)[:, SHORTEST:]
        likeliest = download(logits.argsort(descending=True, stable=True)[:, : self.settings.lengths])[0] + SHORTEST
        blank = cache(self.layout.blank)
        return [[blank(n) for n in own if n <= most] for own, most in zip(likeliest.tolist(), longest, strict=True)]

    def _paths(self, sources: Sources, starts: list[Start]) -> list[Paths]:
        """In one search, unless the lengths have turned out too many or too long for the device's memory."""
        device, source = self.network.device, int(np.max(sources.lengths))
        limit = cache(lambda length: batch_limit(self._start_cost(source, length, device), device, len(starts)))
        parts = batched_within((start, limit(len(start.target))) for start in starts)
        return [paths for part in parts for paths in self.engine.search(sources, part).paths()]

    def _start_cost(self, source: int, target: int, device: torch.device) -> Cost:
        cost = self.engine.cost(source, target)
        what = f"one row, with {self.settings.paths} paths of {target} tokens after {source},"
        check_fit(cost, device, what, "Lower paths, steps or the length.")
        return cost
