"""Continuing a prompt block by block. Each is a search of its own, and joins the source of the next."""

from collections.abc import Sequence
from functools import cached_property, partial

import torch

from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.hypothesis import Hypothesis
from pathmlm.decoding.methods.parallel import Outcome, Parallel
from pathmlm.decoding.results import Generation
from pathmlm.model.runtime.memory import Cost
from pathmlm.randomness import seed_at
from pathmlm.text.stops import Stops
from pathmlm.views.frames import Frame, PathFrames


class Blocks(Parallel):
    closes_from = 0

    @property
    def room(self) -> int:
        return self.settings.max_tokens

    @cached_property
    def stops(self) -> Stops:
        return Stops(self.layout, self.settings.stop, self.settings.skip_blank)

    def cost(self, source: int, target: int, device: torch.device) -> Cost:
        block = min(self.settings.block, target)
        return super().cost(source + target - block, block, device)

    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        layout, settings = self.layout, self.settings
        texts = [Hypothesis(job.source) for job in jobs]
        blocks: list[list[Outcome]] = [[] for _ in jobs]
        while going := [row for row, text in enumerate(texts) if not text.ended]:
            done = len(texts[going[0]].tokens)
            blank = layout.blank(min(settings.block, settings.max_tokens - done))
            following = [
                Job(jobs[row].source + texts[row].tokens, blank, seed_at(jobs[row].seed, done)) for row in going
            ]
            for row, outcome in zip(going, self.search(following), strict=True):
                tokens, logp = outcome.best.tokens, outcome.best.steps.logp[-1].tolist()
                kept = tokens.index(layout.sep_id) + 1 if layout.sep_id in tokens else len(blank)
                texts[row] = texts[row].extended(tokens[:kept], logp[:kept], self.stops, settings.max_tokens)
                blocks[row].append(outcome)
        return [self._generation(*found) for found in zip(jobs, texts, blocks, strict=True)]

    def _generation(self, job: Job, text: Hypothesis, blocks: list[Outcome]) -> Generation:
        size = self.settings.block
        path = [tuple(i * size + at for at in step) for i, block in enumerate(blocks) for step in block.best.path]
        draw = partial(self._frames, blocks, text.score) if job.traced else None
        passes = sum(block.passes for block in blocks)
        return Generation(text.text(self.stops), text.score, passes, tuple(path), draw)

    def _frames(self, blocks: list[Outcome], score: float) -> list[PathFrames]:
        frames = [Frame((), (), ())]
        for block in blocks:
            tokens, confidence, *_ = frames[-1]
            frames += [
                Frame(tokens + own.tokens, confidence + own.confidence, (False,) * len(tokens) + own.predicted)
                for own in block.best.frames(self.layout.codec).frames
            ]
        return [PathFrames(tuple(frames[1:]), score)]
