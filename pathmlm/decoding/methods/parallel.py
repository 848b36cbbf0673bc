"""Whole targets at once: their lengths, their paths and the final choice."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.constraints import ExcludedWords, GivenTokens
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.rerank.choice import choice_named
from pathmlm.decoding.rerank.judge import judge_for, judged
from pathmlm.decoding.results import Generation
from pathmlm.decoding.search.engine import Engine
from pathmlm.decoding.search.state import Start
from pathmlm.decoding.search.trace import Candidate, Paths
from pathmlm.errors import InputError
from pathmlm.model.heads.length import LengthHead
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids
from pathmlm.model.packed.packing import Sources
from pathmlm.model.runtime.memory import Cost, batch_limit, check_fit
from pathmlm.model.runtime.transfer import download, upload
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched_within
from pathmlm.text.layout import Layout
from pathmlm.views.frames import PathFrames

SHORTEST = 2  # one token and the closing one
MOST_RETRIES = 64


class Outcome(NamedTuple):
    """Everything that the search found for one job."""

    ranked: list[Candidate]
    """The best first."""
    candidates: list[Candidate]
    """The same, in the order of their starts."""
    starts: list[Paths]
    passes: int

    @property
    def best(self) -> Candidate:
        return self.ranked[0]

    def generation(self, text_of: Callable[[Candidate], str], layout: Layout, traced: bool, n_best: int) -> Generation:
        texts: dict[str, Candidate] = {}
        for candidate in self.ranked:
            if len(texts) < n_best:
                texts.setdefault(text_of(candidate), candidate)
        (text, _), *rest = texts.items()
        others = [Generation(other, one.score, self.passes, one.path) for other, one in rest]
        draw = partial(self._frames, layout) if traced else None
        return Generation(text, self.best.score, self.passes, self.best.path, draw, others)

    def _frames(self, layout: Layout) -> list[PathFrames]:
        finished = [self.best, *(candidate for candidate in self.candidates if candidate is not self.best)]
        dropped = (path.frames(layout, finished=False) for start in self.starts for path in start.dropped())
        return [*(path.frames(layout) for path in finished), *dropped]


class Parallel(DecodingMethod):
    closes_anywhere = False

    def __init__(self, network: Network, settings: Decoding) -> None:
        self.given, self.excluded = GivenTokens(network.layout, settings), ExcludedWords(network.layout, settings)
        self.engine = Engine(network, settings, closes_anywhere=self.closes_anywhere, excluded=self.excluded.tokens)
        self.judge = judge_for(network, settings.judge) if settings.judge else None
        super().__init__(network, self.engine.settings)
        self.shortest = SHORTEST + self.given.count
        if self.given.count and self.shortest > len(self.target or range(self.layout.max_length // 2)):
            cure = "Raise length" if self.target else "Shorten them"
            raise InputError(
                f"starts_with, ends_with and include take {self.given.count} tokens, which leaves no room. {cure}."
            )

    @cached_property
    def room(self) -> int:
        if self.target:
            return len(self.target)
        return min(max(self.shortest, self.network.head(LengthHead).usual_limit()), self.layout.max_length // 2)

    def cost(self, source: int, target: int, device: torch.device) -> Cost:
        return self._start_cost(source, target, device).times(self.settings.lengths * self.settings.samples)

    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        return [
            found.generation(partial(self._text, job), self.layout, job.traced, self.settings.n_best)
            for job, found in zip(jobs, self.search(jobs), strict=True)
        ]

    def search(self, jobs: Sequence[Job]) -> list[Outcome]:
        network, samples = self.network, range(self.settings.samples)
        sources, owners = network.sources([job.source for job in jobs], bucketed=network.compiles)
        likeliest = self.likeliest_targets(sources) if jobs[0].target is None else []
        starts = [
            [
                Start(owner, self.given.framed(target), seed_at(job.seed, len(target), sample))
                for target in ([job.target, *job.rivals] if job.target else likeliest[owner])
                for sample in samples
            ]
            for job, owner in zip(jobs, owners.tolist(), strict=True)
        ]
        found = iter(self._paths(sources, [start for own in starts for start in own], self.engine))
        paths = [[next(found) for _ in own] for own in starts]
        pools = [self._allowed(sources, *own) for own in zip(starts, paths, strict=True)]
        if self.judge:
            texts = [[self._text(job, one) for one in pool] for job, pool in zip(jobs, pools, strict=True)]
            verdicts = judged(self.judge, [job.prompt for job in jobs], texts)
        else:
            verdicts = choice_named(self.settings.choice)(network, sources, owners, pools)
        outcomes = []
        for own, pool, (worths, extra) in zip(paths, pools, verdicts, strict=True):
            ranked = sorted(zip(worths, pool, strict=True), key=lambda pair: (-pair[0], -pair[1].score))
            passes = sum(start.passes + bool(self.given.phrases) for start in own) + extra
            outcomes.append(Outcome([one for _, one in ranked], pool, own, passes))
        return outcomes

    def likeliest_targets(self, sources: Sources) -> list[list[Ids]]:
        """For each source, blanks of the likeliest lengths that fit behind it."""
        logits, longest = self.engine.length_logits(sources), self.layout.max_length - sources.lengths
        lengths, shortest = torch.arange(logits.shape[1], device=logits.device), self.shortest
        logits = logits.masked_fill(lengths > upload(longest[:, None], logits.device), -torch.inf)[:, shortest:]
        likeliest = download(logits.argsort(descending=True, stable=True)[:, : self.settings.lengths])[0] + shortest
        blank = cache(self.layout.blank)
        return [[blank(n) for n in own if n <= most] for own, most in zip(likeliest.tolist(), longest, strict=True)]

    def _text(self, job: Job, candidate: Candidate) -> str:
        return self.layout.decode(candidate.tokens, job.source)

    def _paths(self, sources: Sources, starts: list[Start], engine: Engine) -> list[Paths]:
        """In one search, unless the lengths have turned out too many or too long for the device's memory."""
        device, source = self.network.device, int(np.max(sources.lengths))
        limit = cache(lambda length: batch_limit(self._start_cost(source, length, device), device, len(starts)))
        parts = batched_within((start, limit(len(start.target))) for start in starts)
        placed = (self.given.with_phrases(self.network, sources, part) for part in parts)
        return [paths for part in placed for paths in engine.search(sources, part).paths()]

    def _allowed(self, sources: Sources, starts: list[Start], paths: list[Paths]) -> list[Candidate]:
        """One job's candidates without an excluded word. Until there is one, it searches again, and adds to `paths`."""
        excluded = list(self.excluded.tokens)
        for _ in range(MOST_RETRIES):
            pool = [candidate for start in paths[-len(starts) :] for candidate in start.finished]
            culprits = list(map(self.excluded.culprit, pool))
            if None in culprits:
                return [candidate for candidate, culprit in zip(pool, culprits, strict=True) if culprit is None]
            excluded += filter(None, culprits)
            paths += self._paths(sources, starts, Engine(self.network, self.settings, excluded=excluded))
        raise InputError(f"the model still writes an excluded word after {MOST_RETRIES} searches. Exclude fewer.")

    def _start_cost(self, source: int, target: int, device: torch.device) -> Cost:
        cost = self.engine.cost(source, target)
        what = f"one row, with {self.settings.paths} paths of {target} tokens after {source},"
        check_fit(cost, device, what, "Lower paths, steps or the length.")
        return cost
