"""Path selection among filled states: one pass is filled in several ways, and the best by value go on.

A fork takes the runner-up at one of the greedy fill's closest calls, and is greedy again after it. That is a limited
discrepancy search (Harvey and Ginsberg 1995). Forks share their pass, and so cost only the heads' arithmetic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, cycle, islice

import torch
from torch import Tensor

from pathmlm.decoding.config import DEFAULT_STEPS
from pathmlm.decoding.search.beam import keep_best
from pathmlm.decoding.search.engine import Engine, features_of
from pathmlm.decoding.search.planner import FillPlan, Planner
from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.decoding.search.trace import Trace
from pathmlm.model.heads.base import Features
from pathmlm.model.packed.batch import Cache
from pathmlm.model.packed.packing import Sources
from pathmlm.model.runtime.memory import Cost
from pathmlm.model.runtime.transfer import Nested, map_tensors

FILLS = 2
"""For each path of the beam, in every step."""
RUNNERS_UP = 3
LATENESS = 3.0
"""Added to the gap of a call at the text's end, in nats. An early fork changes more of the text."""
IMPOSSIBLE = -1000.0


class ForkingEngine(Engine):
    """Each start has a beam of `paths` filled states, for which its `rivals` of other lengths compete too.

    Every filled state is a whole text, so a path may end at any step.
    """

    forks = True

    def cost(self, source: int, length: int, lengths: int = 1) -> Cost:
        """Each fill adds the value head's states, and a CRF's transitions."""
        tokens, size = super().cost(source, length, lengths)
        fill = 8 * self.network.backbone.config.hidden_size * (source + length) + 32 * self.candidates**2 * length
        return Cost(tokens, size + FILLS * self.settings.beam * fill)

    @torch.no_grad()
    def search(self, sources: Sources, starts: Sequence[Start]) -> Trace:
        roots, beam = max(1 + len(start.rivals) for start in starts), self.settings.beam
        first, later = (self._planner(sources, starts, rows) for rows in (roots, beam))
        return Trace(list(self._steps(first, later)), starts, beam, sources.rows)

    def _planner(self, sources: Sources, starts: Sequence[Start], rows: int) -> Planner:
        """Plans so many rows for each start. Any of them may come to hold any of its lengths, so all re-mask alike."""
        own = []
        for start in starts:
            targets = (start.target, *start.rivals)
            masks = min(target.count(self.mask_id) for target in targets)
            steps = min(masks, self.settings.steps or DEFAULT_STEPS)
            start = start._replace(schedule=tuple(masks * (steps - step) // steps for step in range(1, steps)))
            planned = targets if rows >= len(targets) else [max(targets, key=len)]  # which any other fits into
            own += [start._replace(target=target) for target in islice(cycle(planned), rows)]
        own = [start._replace(noise=self.order.noise(start)) for start in own] if self.order.noise else own
        return Planner(self.network, replace(self.settings, paths=1, n_best=1, judge=None), sources, own, group=rows)

    def _steps(self, planner: Planner, later: Planner) -> Iterator[SearchState]:
        state, sources = planner.first_state(), planner.sources
        for step in count(1):
            fill, own = self._ready(ForkingEngine.fork), (planner.group, later.hash_weights)
            state, recorded = fill(self, state, planner.fill(step), sources.cache, *own)
            sources.cache = sources.cache if recorded is None else recorded
            yield state if self.keeps_hidden else state._replace(hidden=None, source=None)
            planner, filled = later, state._replace(most_masked=planner.most_masked())
            if not (plan := planner.remask(step)):
                return
            state = self._ready(Engine.remask)(self, filled, plan)
            state = state._replace(masked=state.masked & filled.masked.any(-1, keepdim=True))

    def fork(
        self, state: SearchState, plan: FillPlan, cache: Cache | None, rows: int, hash_weights: Tensor | None
    ) -> tuple[SearchState, Cache | None]:
        """Fill each start's `rows` in several ways, and keep its best different texts, the best first."""
        assert hash_weights is not None
        beam, device = self.settings.beam, state.tokens.device
        ways = max(2, -(-FILLS * beam // rows))
        state, read, cache = self.predict(state, plan._replace(batch=plan.batch.seeing(state.real)), cache)
        features = features_of(state)._replace(**read, memo={})
        index, logp = self.choose(features, plan.uniforms)
        forced, is_possible = _closest_calls(features, index, logp, ways - 1)

        forks = self.choose(features, plan.uniforms, forced.flatten(0, 1), ways - 1)
        index, logp = (
            torch.cat([greedy[:, None], others.unflatten(0, (-1, ways - 1))], dim=1).flatten(0, 1)
            for greedy, others in zip((index, logp), forks, strict=True)
        )
        parent = torch.arange(len(state.tokens), device=device).repeat_interleave(ways)
        fills = _taken(state._replace(hidden=None, source=None), parent)._replace(parent=parent)
        fills = fills.filled(self.chosen(features.candidates[parent], index, logp))
        exists = torch.cat([state.masked.any(-1, keepdim=True), is_possible], dim=1).flatten()

        valued = self.network.run_heads("value", features_of(fills._replace(hidden=state.hidden, source=state.source)))
        value = (valued[-1] if valued else fills.logp.sum(-1)).masked_fill(~exists, -torch.inf)
        written = fills.real & (fills.tokens != self.network.layout.sep_id)
        hashes = ((fills.tokens + 1) * hash_weights * written).sum(-1)
        kept, exists = keep_best(value.view(-1, rows * ways), hashes.view(-1, rows * ways), beam)
        kept = (kept + rows * ways * torch.arange(len(kept), device=device)[:, None]).flatten()
        best = _taken(fills._replace(value=value), kept)
        hidden, source = _taken((state.hidden, state.source), parent[kept])
        return best._replace(masked=best.masked & exists.view(-1, 1), hidden=hidden, source=source), cache


def _closest_calls(features: Features, index: Tensor, logp: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's forks: [rows, count, width] with a candidate's index at one position and else −1, and which exist."""
    is_open = features.masked[..., None] & (features.candidate_logp[..., : logp.shape[2]] > IMPOSSIBLE)
    others = logp.masked_fill(~is_open, -torch.inf).scatter(2, index[..., None], -torch.inf)
    others, runner_up = others.topk(min(RUNNERS_UP, logp.shape[2]))
    progress = features.masked.cumsum(-1) / features.masked.sum(-1, keepdim=True).clamp(min=1)
    gaps = logp.gather(2, index[..., None]).clamp(min=IMPOSSIBLE) - others + LATENESS * progress[..., None]
    gaps, calls = torch.nn.functional.pad(gaps.flatten(1), (0, count), value=torch.inf).sort(stable=True)
    calls, positions = (
        calls[:, :count].clamp(max=others[0].numel() - 1),
        torch.arange(logp.shape[1], device=logp.device),
    )
    is_there = (calls // others.shape[2])[..., None] == positions
    return runner_up.flatten(1).gather(1, calls)[..., None].where(is_there, -1), gaps[:, :count].isfinite()


def _taken(record: Nested, rows: Tensor) -> Nested:
    """These rows of every tensor in it."""
    return map_tensors(lambda tensor: tensor.index_select(0, rows), record)
