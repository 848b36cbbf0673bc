"""The one loop behind Mask-Predict, path selection, infilling, blocks, the teacher and roll-outs.

A step is `fill`, then `remask`. Both are functions of tensors whose sizes the `Planner` knows, so the host queues a
whole search without waiting, and both compile whole.

Mask-Predict is from Ghazvininejad et al. 2019, path selection from Xiao et al., "Path Selection Makes BERT-family
Good Generators", and the threshold from Fast-dLLM (Wu et al. 2025).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.config import DEFAULT_STEPS, Decoding
from pathmlm.decoding.neighbours import choose_chain
from pathmlm.decoding.sampling import sample, without_special
from pathmlm.decoding.search.beam import keep_best
from pathmlm.decoding.search.compiling import compiled
from pathmlm.decoding.search.orders import Order, order_named
from pathmlm.decoding.search.planner import FillPlan, Planner, RemaskPlan
from pathmlm.decoding.search.proposals import PROPOSALS
from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.decoding.search.trace import Trace
from pathmlm.errors import InputError
from pathmlm.model.heads.crf import OPTIONS, Lattice
from pathmlm.model.heads.length import Predictions
from pathmlm.model.network import Network, Output
from pathmlm.model.packed.batch import Cache, PackedBatch
from pathmlm.model.packed.packing import Sources
from pathmlm.model.runtime.memory import Cost, inference_cost
from pathmlm.model.runtime.transfer import download, to_device, upload
from pathmlm.objectives.crf import Field

Function = TypeVar("Function", bound=Callable[..., object])


class Engine:
    """Fill all masks, then re-mask what the order likes least, along the best `paths` paths of each start.

    `order` takes the place of the one that the settings name. With `closes_anywhere`, the closing token may stand
    elsewhere than last. With `keeps_hidden`, the trace keeps what the order head saw. It never writes the tokens
    `excluded`.
    """

    def __init__(
        self,
        network: Network,
        settings: Decoding,
        order: Order | None = None,
        *,
        closes_anywhere: bool = False,
        keeps_hidden: bool = False,
        excluded: Sequence[int] = (),
    ) -> None:
        name = settings.order or ("learned" if "order" in network.heads else "confidence")
        if name == "learned" and "order" not in network.heads:
            raise InputError(
                "this model has no order head. Train one with `stage: path` or `order`, or choose another order."
            )
        self.network, self.settings = network, replace(settings, order=name)
        self.order, self.learned = order or order_named(name), name == "learned"
        self.closes_anywhere, self.keeps_hidden = closes_anywhere, keeps_hidden
        self.banned, self.mask_id, self.closing_id = network.banned(), network.layout.mask_id, network.layout.sep_id
        if excluded:
            self.banned = torch.cat([self.banned, upload(np.array(excluded, np.int64), network.device)])
        self.prefix = network.layout.attention == "prefix"

    def cost(self, source: int, length: int) -> Cost:
        """Of one start with all its paths."""
        config, settings = self.network.backbone.config, self.settings
        steps = min(length, settings.steps or (DEFAULT_STEPS if settings.threshold is None else length))
        # The trace; the proposals; tables of position by position; and compiled, all logits at once.
        per_token = 64 * steps + 24 * settings.paths + 32 * length + 16 * config.vocab_size * self.network.compiles
        if settings.crf and "crf" in self.network.heads:
            per_token += OPTIONS * (8 * config.hidden_size + 5 * source + 64 * OPTIONS)
        tokens, network_bytes = inference_cost(config, self.prefix, source, length, settings.paths)
        return Cost(tokens, network_bytes + settings.paths * length * per_token)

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
        return Trace(list(self.steps(planner)), starts, planner.beam)

    def steps(self, planner: Planner) -> Iterator[SearchState]:
        """The state of each step, once it is filled."""
        state, sources = planner.first_state(), planner.sources
        for step in count(1):
            state, recorded = self._ready(Engine.fill)(self, state, planner.fill(step), sources.cache)
            sources.cache = sources.cache if recorded is None else recorded
            filled = state._replace(most_masked=planner.most_masked())
            if not (plan := planner.remask(step)):
                yield filled._replace(hidden=None)
                return
            state, priority = self._ready(Engine.remask)(self, filled._replace(noise=planner.noise(step)), plan)
            yield filled._replace(priority=priority, hidden=filled.hidden if self.keeps_hidden else None)
            if self.settings.threshold is not None:  # here alone the device decides a size
                planner.masks = download(state.masked.sum(-1))[0]
                if not np.any(planner.masks):
                    return

    def encode(self, batch: PackedBatch) -> tuple[Tensor, Cache | None]:
        output = self.network(batch, record_cache=self.prefix, predict_length=True)
        return output.length_logits, output.cache

    def fill(self, state: SearchState, plan: FillPlan, cache: Cache | None) -> tuple[SearchState, Cache | None]:
        """Predict every mask. Sources that have no `cache` yet join this pass, which then returns one."""
        settings, masked = self.settings, state.masked
        is_last = state.real.cumsum(-1) == state.real.sum(-1, keepdim=True)

        def reader(logits: Tensor, cells: Tensor) -> dict[str, Tensor]:
            may_close = self.closes_anywhere or is_last.flatten()[cells]
            logp = without_special(logits.log_softmax(-1), self.banned, self.closing_id, may_close)
            if plan.source is not None:
                return dict(zip(("unary", "options"), logp.topk(min(OPTIONS, logp.shape[1])), strict=True))
            if plan.uniforms is None:
                token = logp.argmax(-1)
            else:
                draws = plan.uniforms.flatten()[cells]
                token = sample(logp, draws, settings.sampling_temperature, settings.top_k, settings.top_p)
            values = {"tokens": token, "logp": logp.gather(1, token[:, None])[:, 0]}
            return values | ({"measure": self.order.measure(logp)} if self.order.measure else {})

        batch = plan.batch.with_targets(state.tokens).reading(masked, plan.masks)
        hidden = self.learned or plan.source is not None
        output = self.network(batch, reader, cache, record_cache=self.prefix and cache is None, hidden=hidden)
        values = output.values if plan.source is None else self._together(state, plan, output)
        new: dict[str, Any] = {name: value.where(masked, getattr(state, name)) for name, value in values.items()}
        return state._replace(**new, hidden=output.hidden), output.cache

    def _together(self, state: SearchState, plan: FillPlan, output: Output) -> dict[str, Tensor]:
        """Each position's token in the CRF's chain. Its marginal probability knows of clashes with its neighbours."""
        assert output.hidden is not None and plan.source is not None
        lattice = Lattice(output.hidden, output.values["options"], plan.source)
        field = Field.of(self.network, lattice, output.values["unary"], state.tokens, state.masked, state.real)
        chosen, marginals = choose_chain(field, self.settings, plan.uniforms)
        tokens, logp = (values.gather(2, chosen[..., None])[..., 0] for values in (field.options, marginals))
        measures = {"measure": self.order.measure(marginals.flatten(0, 1)).view_as(logp)} if self.order.measure else {}
        return {"tokens": tokens, "logp": logp, **measures}

    def remask(self, state: SearchState, plan: RemaskPlan) -> tuple[SearchState, Tensor]:
        """The next state, and the priorities that led to it."""
        if self.learned:
            assert state.hidden is not None
            ranking = self.network.rank(Predictions(state.hidden, state.tokens, state.logp, state.masked, state.real))
            state = state._replace(measure=ranking.priority, spacing=ranking.spacing)
        priority, movable, size = self.order.priority(state), state.free, plan.size
        if self.settings.threshold is not None:
            movable = state.masked & (state.logp <= math.log(self.settings.threshold))
            size = size.minimum(movable.sum(-1))
        propose = PROPOSALS[self.settings.proposals].propose if plan.beam > 1 else PROPOSALS["swap"].propose
        sets, valid = propose(priority.masked_fill(~movable, torch.inf), size, plan.beam)
        if plan.beam == 1:
            masked = sets[:, 0]
        else:
            state, masked = self._prune(state, sets, valid & (state.masked.any(-1) & (size > 0))[:, None], plan)
        tokens = state.tokens.masked_fill(masked, self.mask_id)
        return SearchState(tokens, state.logp, state.measure, state.real, state.free, masked, state.parent), priority

    def _prune(self, state: SearchState, sets: Tensor, valid: Tensor, plan: RemaskPlan) -> tuple[SearchState, Tensor]:
        """Of all that a start's paths propose, keep the different states whose kept tokens are worth most."""
        assert plan.hash_weights is not None
        branches, kept = sets.shape[1], state.free[:, None] & ~sets
        worth = (
            ((state.measure if self.learned else state.logp)[:, None] * kept).sum(-1).masked_fill(~valid, -torch.inf)
        )
        hashes = (((state.tokens + 1) * plan.hash_weights)[:, None] * kept).sum(-1)
        each = plan.beam * branches
        chosen, exists = keep_best(worth.view(-1, each), hashes.view(-1, each), plan.beam)
        chosen = (chosen + each * torch.arange(len(chosen), device=chosen.device)[:, None]).flatten()
        parent = chosen // branches
        inherited = {name: getattr(state, name)[parent] for name in ("tokens", "logp", "measure")}
        return state._replace(**inherited, parent=parent), sets.flatten(0, 1)[chosen] & exists.reshape(-1, 1)

    def _ready(self, function: Function) -> Function:
        return cast(Function, compiled(function, self.network.device.type)) if self.network.compiles else function
