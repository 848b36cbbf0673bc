"""Non-autoregressive generation of whole targets: their lengths, their paths and reranking."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import torch

from pathmlm.data.schema.prompts import prompt_for
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.constraints import ExcludedWords, GivenTokens, with_phrases
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.rerank.choice import reranker_for
from pathmlm.decoding.results import Generation
from pathmlm.decoding.search.engine import Engine
from pathmlm.decoding.search.forks import ForkingEngine
from pathmlm.decoding.search.state import Start
from pathmlm.decoding.search.trace import Beam, DecodingPath
from pathmlm.errors import InputError
from pathmlm.model.heads.length import LengthHead
from pathmlm.model.network import Network
from pathmlm.model.packed.packing import Sources, first
from pathmlm.model.runtime.memory import Cost, check_fit, inference_cost, search_limit
from pathmlm.model.runtime.transfer import download, upload
from pathmlm.plugins import Candidate
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched_within
from pathmlm.text.layout import Layout, usual_blanks
from pathmlm.text.tokenizer import Ids
from pathmlm.views.frames import PathFrames

SHORTEST = 2  # one token and the closing one
MOST_RETRIES = 64
PATHS_PER_LENGTH = 4
"""With blanks, the forks of one length already end in different places."""


class Outcome(NamedTuple):
    """Everything that the search found for one job."""

    ranked: list[DecodingPath]
    """The finished paths, the best first."""
    candidates: list[DecodingPath]
    """The finished paths, in the order of their starts."""
    starts: list[Beam]
    passes: int

    @property
    def best(self) -> DecodingPath:
        return self.ranked[0]

    def generation(
        self, text_of: Callable[[DecodingPath], str], layout: Layout, traced: bool, n_best: int
    ) -> Generation:
        texts: dict[str, DecodingPath] = {}
        for candidate in self.ranked:
            if len(texts) < n_best:
                texts.setdefault(text_of(candidate), candidate)
        (text, _), *rest = texts.items()
        others = [Generation(other, one.score, self.passes, one.path) for other, one in rest]
        draw = partial(self._frames, layout) if traced else None
        return Generation(text, self.best.score, self.passes, self.best.path, draw, others)

    def _frames(self, layout: Layout) -> list[PathFrames]:
        finished = [self.best, *(path for path in self.candidates if path is not self.best and not path.is_continued)]
        dropped = (path.frames(layout.codec, finished=False) for start in self.starts for path in start.dropped())
        return [*(path.frames(layout.codec) for path in finished), *dropped]


class Parallel(DecodingMethod):
    closes_from: int | None = None
    """As for `Engine`."""
    leaves_blanks = True
    """Whether slots may stay blank, where the model has learnt that and neither the length nor the end is given."""

    def __init__(self, network: Network, settings: Decoding) -> None:
        settings = settings.with_defaults(network.usage.steps, network.usage.paths)
        self.given, self.excluded = GivenTokens(network.layout, settings), ExcludedWords(network.layout, settings)
        self.pads = network.layout.blanks and self.leaves_blanks and not (settings.length or settings.ends_with)
        if self.pads:
            self.closes_from = 1
        has_value = bool(network.heads_with("value"))
        is_one_step = settings.steps == network.usage.steps == 1  # nothing is re-masked, so nothing can be swapped
        settings = replace(settings, proposals=settings.proposals or ("forks" if has_value or is_one_step else "swap"))
        engine = ForkingEngine if settings.proposals == "forks" and settings.beam > 1 else Engine
        self.engine = engine(network, settings, closes_from=self.closes_from, excluded=self.excluded.tokens)
        self.lengths = settings.lengths
        if self.engine.forks and has_value and settings.lengths == 1:
            self.lengths = 1 + settings.beam // PATHS_PER_LENGTH if self.pads else settings.beam
        self.reranker = reranker_for(network, settings)
        super().__init__(network, self.engine.settings)
        self.shortest = SHORTEST + self.given.count
        if self.given.count and self.shortest > len(self.target or range(self.layout.max_length // 2)):
            advice = "Raise length" if self.target else "Shorten them"
            raise InputError(
                f"starts_with, ends_with and include take {self.given.count} tokens, which leaves no room. {advice}."
            )

    @cached_property
    def room(self) -> int:
        if self.target:
            return len(self.target)
        return min(
            max(self.shortest, cast(LengthHead, self.network.heads["length"]).usual_limit()),
            self.layout.max_length // 2,
        )

    def cost(self, source: int, target: int, device: torch.device) -> Cost:
        """All of a job's tokens, but the memory of one target: `_paths` takes a few starts at a time."""
        tokens = self._start_cost(source, target, device).tokens * self.settings.lengths * self.settings.samples
        return Cost(tokens, inference_cost(self.network.backbone.config, self.engine.prefix, source, target).bytes)

    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        return [
            found.generation(self._writer(job), self.layout, job.traced, self.settings.n_best)
            for job, found in zip(jobs, self.search(jobs), strict=True)
        ]

    def search(self, jobs: Sequence[Job]) -> list[Outcome]:
        sources, source_index = self.network.sources([job.source for job in jobs], bucketed=self.network.compiles)
        settings = [self.settings] * len(sources.rows)
        if any(job.constraints for job in jobs):  # equal sources may then differ
            sources = Sources([job.source for job in jobs], sources.prefix, sources.bucketed).flagged(self.layout)
            source_index, settings = np.arange(len(jobs)), [self.settings.with_constraints(j.constraints) for j in jobs]
        given = list(map(self._given, settings, sources.rows))
        if self.excluded.words:
            sources.flagged(self.layout, self.excluded.pattern)
        likeliest = self.likeliest_targets(sources, given) if jobs[0].target is None else []
        starts = [
            self.starts(
                job, index, [*map(given[index].framed, [job.target, *job.rivals] if job.target else likeliest[index])]
            )
            for job, index in zip(jobs, source_index.tolist(), strict=True)
        ]
        found = iter(self._paths(sources, given, [start for own in starts for start in own], self.engine))
        paths = [[next(found) for _ in own] for own in starts]
        pools = [self._allowed(sources, given, *own) for own in zip(starts, paths, strict=True)]
        verdicts = [([one.score for one in pool], 0) for pool in pools]
        # The mean is no guide across lengths, since one long span is surest.
        if self.layout.copies and likeliest and not self.engine.forks:
            lengths = ({len(blank): logit for blank, logit in likeliest[index].items()} for index in source_index)
            verdicts = [
                ([one.score * len(one.free) + own[one.length] for one in pool], 0)
                for own, pool in zip(lengths, pools, strict=True)
            ]
        if self.reranker:
            candidates = [
                [Candidate(text(one), one.score) for one in pool]
                for text, pool in zip(map(self._writer, jobs), pools, strict=True)
            ]
            verdicts = self.reranker([job.prompt or self.layout.source_text(job.source) for job in jobs], candidates)
        outcomes = []
        for own, pool, (scores, extra) in zip(paths, pools, verdicts, strict=True):
            ranked = sorted(zip(scores, pool, strict=True), key=lambda pair: (-pair[0], -pair[1].score))
            passes = sum(start.passes + bool(given[start.start.source].phrases) for start in own) + extra
            outcomes.append(Outcome([one for _, one in ranked], pool, own, passes))
        return outcomes

    def starts(self, job: Job, source: int, targets: Sequence[Ids]) -> list[Start]:
        """One for each target and sample. In a search by forks, predicted lengths share a start."""
        groups = [targets] if self.engine.forks and job.target is None else [[target] for target in targets]
        return [
            Start(source, target, seed_at(job.seed, len(target), sample), rivals=tuple(rivals))
            for target, *rivals in groups
            for sample in range(self.settings.samples)
        ]

    def likeliest_targets(self, sources: Sources, given: Sequence[GivenTokens] = ()) -> list[dict[Ids, float]]:
        """For each source, masks of the likeliest lengths that fit behind it, each with that length's logit."""
        logits, longest = self.engine.length_logits(sources), self.layout.max_length - sources.lengths
        shortest = SHORTEST + np.array([one.count for one in given or [self.given]])
        fits = first(longest + 1, logits.shape[1]) & ~first(shortest, logits.shape[1])
        logits, found = logits.masked_fill(~upload(fits, logits.device), -torch.inf), []
        every = torch.arange(logits.shape[1], device=logits.device)
        for _ in range(min(self.lengths, len(every))):
            found.append(best := logits.max(-1, keepdim=True))
            # Blanks already cover the lengths nearby.
            logits = logits.masked_fill((every - best.indices).abs() <= best.indices // 8 * self.pads, -torch.inf)
        best_logits, best_lengths = download(*(torch.cat(part, dim=1) for part in zip(*found, strict=True)))
        blank = cache(self.layout.blank)
        return [
            {
                blank(min(limit, length + usual_blanks(length) * self.pads)): logit
                for logit, length in zip(own, lengths, strict=True)
                if logit != -math.inf
            }
            for own, lengths, limit in zip(best_logits.tolist(), best_lengths.tolist(), longest.tolist(), strict=True)
        ]

    def _given(self, settings: Decoding, source: Ids) -> GivenTokens:
        """What is given in one source's target."""
        is_own = settings is not self.settings or (self.layout.copies and self.given.count)
        return GivenTokens(self.layout, settings, source) if is_own else self.given

    def _writer(self, job: Job) -> Callable[[DecodingPath], str]:
        """Gives the text of a path of this job."""
        written = prompt_for(self.layout, job.prompt).text if self.layout.copies and job.prompt else ""
        return partial(DecodingPath.text, codec=self.layout.codec, written=written)

    def _paths(self, sources: Sources, given: list[GivenTokens], starts: list[Start], engine: Engine) -> list[Beam]:
        """Each start's beam. Starts of like length are searched together, as many as fill the device."""
        device, source = self.network.device, int(np.max(sources.lengths))
        limit = cache(lambda length: search_limit(self._start_cost(source, length, device), device))
        order = np.argsort([-len(start.target) for start in starts], kind="stable")
        parts = batched_within((starts[at], limit(len(starts[at].target))) for at in order)
        placed = (with_phrases(self.network, sources, given, part) for part in parts)
        beams = [beam for part in placed for beam in engine.search(sources, part).beams()]
        return [beams[at] for at in order.argsort()]

    def _allowed(
        self, sources: Sources, given: list[GivenTokens], starts: list[Start], paths: list[Beam]
    ) -> list[DecodingPath]:
        """One job's candidates without an excluded word. Until there is one, it searches again, and adds to `paths`."""
        excluded = list(self.excluded.tokens)
        for _ in range(MOST_RETRIES):
            pool = [candidate for start in paths[-len(starts) :] for candidate in start.finished]
            culprits = list(map(self.excluded.culprit, pool))
            if None in culprits:
                return [candidate for candidate, culprit in zip(pool, culprits, strict=True) if culprit is None]
            excluded += filter(None, culprits)
            engine = type(self.engine)(self.network, self.settings, closes_from=self.closes_from, excluded=excluded)
            paths += self._paths(sources, given, starts, engine)
        raise InputError(f"the model still writes an excluded word after {MOST_RETRIES} searches. Exclude fewer.")

    def _start_cost(self, source: int, target: int, device: torch.device) -> Cost:
        cost = self.engine.cost(source, target, self.lengths if self.engine.forks else 1)
        what = f"one row, with {self.settings.beam} paths of {target} tokens after {source},"
        check_fit(cost, device, what, "Lower paths, steps or the length.")
        return cost
