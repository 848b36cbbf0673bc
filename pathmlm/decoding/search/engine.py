"""Non-autoregressive decoding: the one loop behind Mask-Predict, path selection, infilling, blocks and rollouts.

A step is `fill`, then `remask`. Both are functions of tensors whose sizes the `Planner` knows, so the host queues a
whole search without waiting, and both compile whole.

Mask-Predict is from Ghazvininejad et al. 2019, and path selection from Xiao et al., "Path Selection Makes BERT-family
Good Generators".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from pathmlm.decoding.config import DEFAULT_STEPS, Decoding
from pathmlm.decoding.sampling import AllowedTokens, sample
from pathmlm.decoding.search.beam import keep_best
from pathmlm.decoding.search.compiling import compiled
from pathmlm.decoding.search.orders import SearchOrder, order_named
from pathmlm.decoding.search.planner import FillPlan, Planner, RemaskPlan
from pathmlm.decoding.search.proposals import PROPOSALS
from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.decoding.search.trace import Trace
from pathmlm.errors import InputError
from pathmlm.model.heads.base import Features
from pathmlm.model.heads.spans import OFFERED
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Cache, PackedBatch
from pathmlm.model.packed.packing import Sources
from pathmlm.model.projection import CANDIDATES, Prediction
from pathmlm.model.runtime.memory import Cost, inference_cost
from pathmlm.model.runtime.transfer import to_device

Function = TypeVar("Function", bound=Callable[..., object])


class Engine:
    """Fill all masks, then re-mask what the order likes least, along the best `paths` paths of each start.

    `order` takes the place of the one that the settings name. The closing token may stand last, or from the position
    `closes_from` on. It never writes the tokens `excluded`.
    """

    forks = False
    """Whether it fills a pass in several ways."""
    keeps_hidden = False
    """Whether the trace of such a search keeps what the value head saw, to train it on."""

    def __init__(
        self,
        network: Network,
        settings: Decoding,
        order: SearchOrder | None = None,
        *,
        closes_from: int | None = None,
        excluded: Sequence[int] = (),
    ) -> None:
        name = settings.order or ("learned" if network.heads_with("rank") else "confidence")
        if name == "learned" and not network.heads_with("rank"):
            raise InputError("this model has no order head. Choose another order.")
        self.network, self.settings = network, replace(settings, order=name, proposals=settings.proposals or "swap")
        self.order, self.learned = order or order_named(name), name == "learned"
        self.closes_from = closes_from
        self.blank_penalty = settings.blank_penalty if network.layout.blanks and closes_from else 0.0
        self.projection = (settings.shortlist and network.shortlist) or network.projection
        self.allowed, self.mask_id = AllowedTokens(network, excluded, self.projection), network.layout.mask_id
        self.prefix = network.layout.attention == "prefix"
        self.head_chooses = settings.crf and bool(network.heads_with("choose"))
        self.reads_candidates = self.head_chooses or self.forks
        self.candidates = network.candidates or CANDIDATES

    def cost(self, source: int, length: int, lengths: int = 1) -> Cost:
        """The cost of one start with all its paths, which may begin at several `lengths`."""
        config, settings = self.network.backbone.config, self.settings
        steps = min(length, settings.steps or DEFAULT_STEPS)
        rows = max(lengths, settings.beam if steps > 1 else 1)
        # The trace; the proposals; tables of position by position; and compiled, all logits at once.
        per_token = 64 * steps + 24 * settings.beam + 32 * length + 16 * config.vocab_size * self.network.compiles
        if self.reads_candidates:
            per_token += self.candidates * (3 * config.hidden_size + 5 * source + 64 * CANDIDATES)
        per_token += 64 * OFFERED * source * self.network.layout.copies
        per_token += 8 * config.hidden_size * source // length * self.network.needs("source")
        tokens, network_bytes = inference_cost(config, self.prefix, source, length, rows)
        return Cost(tokens, network_bytes + rows * length * per_token)

    @torch.no_grad()
    def length_logits(self, sources: Sources) -> Tensor:
        """[sources, max_length + 1]. With prefix attention, this pass also fills the sources' cache."""
        batch = to_device(sources.pack_alone(), self.network.device)
        logits, sources.cache = self._ready(Engine.encode)(self, batch)
        return logits[: len(sources.lengths)]

    @torch.no_grad()
    def search(self, sources: Sources, starts: Sequence[Start]) -> Trace:
        """Queue a search, and the copy of its result to the host."""
        if self.order.noise:
            starts = [start._replace(noise=self.order.noise(start)) for start in starts]
        planner = Planner(self.network, self.settings, sources, starts)
        return Trace(list(self.steps(planner)), starts, planner.beam, sources.rows)

    def steps(self, planner: Planner) -> Iterator[SearchState]:
        """The state of each step, once it is filled."""
        state, sources = planner.first_state(), planner.sources
        for step in count(1):
            state, recorded = self._ready(Engine.fill)(self, state, planner.fill(step), sources.cache)
            sources.cache = sources.cache if recorded is None else recorded
            filled = state._replace(most_masked=planner.most_masked())
            if not (plan := planner.remask(step)):
                yield filled._replace(hidden=None, source=None)
                return
            state = self._ready(Engine.remask)(self, filled, plan)
            yield filled._replace(hidden=None, source=None)

    def encode(self, batch: PackedBatch) -> tuple[Tensor, Cache | None]:
        output = self.network(batch, record_cache=self.prefix, predict_length=True)
        return output.length_logits, output.cache

    def fill(self, state: SearchState, plan: FillPlan, cache: Cache | None) -> tuple[SearchState, Cache | None]:
        """Fill every mask. Sources that have no `cache` yet join this pass, which then returns one."""
        state, read, cache = self.predict(state, plan, cache)
        if self.reads_candidates:
            read = self.chosen(read["candidates"], *self.choose(features_of(state)._replace(**read), plan.uniforms))
        return state.filled(read), cache

    def predict(
        self, state: SearchState, plan: FillPlan, cache: Cache | None
    ) -> tuple[SearchState, dict[str, Any], Cache | None]:
        """Run the pass. What it reads at each mask is the chosen token, or else the candidates to choose among."""
        masked, counts = state.masked, state.real.cumsum(-1)
        may_close = counts == counts[:, -1:] if self.closes_from is None else counts > self.closes_from

        def reader(prediction: Prediction, cells: Tensor) -> dict[str, Tensor]:
            logp = self.allowed.logp(prediction, may_close.flatten()[cells], self.blank_penalty)
            if self.reads_candidates:
                best, columns = logp.topk(min(self.candidates, logp.shape[1]))
                return {"candidates": prediction.slots(columns), "candidate_logp": best}
            column = logp.argmax(-1) if plan.uniforms is None else self._sample(logp, plan.uniforms.flatten()[cells])
            return {"tokens": prediction.slots(column[:, None])[:, 0], **self._measured(logp, column)}

        batch = plan.batch.with_targets(state.tokens).reading(masked, plan.masks)
        hidden, records = self.learned or self.reads_candidates, self.prefix and cache is None
        output = self.network(batch, reader, cache, record_cache=records, hidden=hidden, projection=self.projection)
        return state._replace(hidden=output.hidden, source=output.source), output.values, output.cache

    def choose(
        self, features: Features, uniforms: Tensor | None, forced: Tensor | None = None, ways: int = 1
    ) -> tuple[Tensor, Tensor]:
        """As `Head.choose`, by the model's head if it has one. Where `forced` is not −1, that index is taken."""
        uniforms = None if uniforms is None else uniforms.repeat_interleave(ways, 0)

        def draw(scores: Tensor, position: int) -> Tensor:
            index = scores.argmax(-1) if uniforms is None else self._sample(scores, uniforms[:, position])
            return index if forced is None else index.where(forced[:, position] < 0, forced[:, position])

        if self.head_chooses:
            return self.network.run_heads("choose", features, None if uniforms is forced is None else draw, ways)[-1]
        logp = features.candidate_logp.repeat_interleave(ways, 0)
        return torch.stack([draw(logp[:, at], at) for at in range(logp.shape[1])], dim=1), logp

    def chosen(self, candidates: Tensor, index: Tensor, logp: Tensor) -> dict[str, Tensor]:
        """The new values of a state's fields, from what `choose` gave."""
        measured = self._measured(logp.flatten(0, 1), index.flatten())
        values = {name: flat.view_as(index) for name, flat in measured.items()}
        return values | {"tokens": candidates.gather(2, index[..., None])[..., 0]}

    def _measured(self, logp: Tensor, chosen: Tensor) -> dict[str, Tensor]:
        """The log-probability of the `chosen` [n] among `logp` [n, any], and what the order measures, if anything."""
        values = {"logp": logp.gather(1, chosen[:, None])[:, 0]}
        return values | ({"measure": self.order.measure(logp)} if self.order.measure else {})

    def _sample(self, logp: Tensor, uniforms: Tensor) -> Tensor:
        return sample(logp, uniforms, self.settings.sampling_temperature, self.settings.top_k, self.settings.top_p)

    def remask(self, state: SearchState, plan: RemaskPlan) -> SearchState:
        """The next step's state."""
        if self.learned:
            ranking = self.network.run_heads("rank", features_of(state))[-1]
            state = state._replace(measure=ranking.priority, spacing=ranking.spacing)
        priority, movable, size = self.order.priority(state), state.free, plan.size
        propose = PROPOSALS[str(self.settings.proposals) if plan.beam > 1 else "swap"].propose
        sets, valid = propose(priority.masked_fill(~movable, torch.inf), size, plan.beam)
        if plan.beam == 1:
            masked = sets[:, 0]
        else:
            state, masked = self._prune(state, sets, valid & (state.masked.any(-1) & (size > 0))[:, None], plan)
        tokens = state.tokens.masked_fill(masked, self.mask_id)
        return SearchState(tokens, state.logp, state.measure, state.real, state.free, masked, state.parent)

    def _prune(self, state: SearchState, sets: Tensor, valid: Tensor, plan: RemaskPlan) -> tuple[SearchState, Tensor]:
        """Of all that a start's paths propose, keep the different states whose kept tokens score highest."""
        assert plan.hash_weights is not None
        branches, kept = sets.shape[1], state.free[:, None] & ~sets
        scores = ((state.measure if self.learned else state.logp)[:, None] * kept).sum(-1)
        hashes = (((state.tokens + 1) * plan.hash_weights)[:, None] * kept).sum(-1)
        each = plan.beam * branches
        chosen, exists = keep_best(
            scores.masked_fill(~valid, -torch.inf).view(-1, each), hashes.view(-1, each), plan.beam
        )
        chosen = (chosen + each * torch.arange(len(chosen), device=chosen.device)[:, None]).flatten()
        parent = chosen // branches
        inherited = {name: getattr(state, name)[parent] for name in ("tokens", "logp", "measure")}
        return state._replace(**inherited, parent=parent), sets.flatten(0, 1)[chosen] & exists.reshape(-1, 1)

    def _ready(self, function: Function) -> Function:
        return cast(Function, compiled(function, self.network.device.type)) if self.network.compiles else function


def features_of(state: SearchState) -> Features:
    assert state.hidden is not None and state.source is not None
    return Features(state.tokens, state.masked, state.real, state.logp, state.hidden, state.source)
