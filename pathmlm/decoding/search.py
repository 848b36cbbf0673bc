"""The one batched loop behind Mask-Predict, path selection, infilling and roll-outs.

Mask-Predict is from Ghazvininejad et al. 2019, path selection from Xiao et al., "Path Selection Makes BERT-family
Good Generators", and the threshold from Fast-dLLM (Wu et al. 2025).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pathmlm.decoding.candidates import Candidate, Step
from pathmlm.decoding.orders import ORDERS
from pathmlm.decoding.proposals import PROPOSALS
from pathmlm.decoding.sampling import sample
from pathmlm.decoding.settings import DEFAULT_STEPS, Decoding
from pathmlm.decoding.state import Start, State
from pathmlm.model.attention import SourceCache
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.network import Network


class Search:
    """Fill all masks, then re-mask what the order likes least, along the best `paths` paths of each start."""

    def __init__(self, network: Network, settings: Decoding) -> None:
        self.network, self.settings = network, settings
        self.order_name = settings.order or "confidence"
        self.order = ORDERS[self.order_name]
        banned = torch.ones(network.backbone.config.vocab_size, dtype=torch.bool)
        banned[network.layout.ordinary_ids] = False
        self.banned = banned.nonzero()[:, 0].to(network.device)

    @torch.no_grad()
    def run(
        self, source: Tokens, cache: SourceCache | None, starts: Sequence[Start]
    ) -> tuple[list[list[Candidate]], list[int]]:
        """For each start, its finished paths and the number of passes that they took together."""
        settings, device = self.settings, self.network.device
        state = State.of(starts, self.network.layout.mask_id, device)
        owners = torch.tensor([start.owner for start in starts], device=device)
        limit = settings.steps or (DEFAULT_STEPS if settings.threshold is None else state.tokens.shape[1])
        history: list[State] = []
        finished: list[list[Candidate]] = [[] for _ in starts]
        while len(state):
            step = len(history) + 1
            state = self._fill(
                state, Batch(source, Tokens(state.tokens, state.lengths), owners[state.start]), cache, step
            )
            history.append(state)
            size = self._schedule(state, step, limit)
            for row in (size == 0).nonzero()[:, 0].tolist():
                finished[int(state.start[row])].append(_trace(history, row))
            going = size.nonzero()[:, 0]
            state = replace(state[going], parent=going)
            if len(state):
                state = self._advance(state, size[going])
        return finished, torch.cat([past.start for past in history]).bincount(minlength=len(starts)).tolist()

    def _fill(self, state: State, batch: Batch, cache: SourceCache | None, step: int) -> State:
        settings, layout = self.settings, self.network.layout
        temperature = settings.sampling_temperature
        uniforms = state.uniforms("token", step) if temperature else None

        def reader(logits: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
            logp = logits.log_softmax(-1)
            closing = logp[:, layout.sep_id].where(columns == state.lengths[rows] - 1, -torch.inf)
            logp.index_fill_(1, self.banned, -torch.inf)
            logp[:, layout.sep_id] = closing
            if uniforms is None:
                token = logp.argmax(-1)
            else:
                token = sample(logp, uniforms[rows, columns], temperature, settings.top_k, settings.top_p)
            values = {"token": token, "logp": logp.gather(1, token[:, None])[:, 0]}
            return values | ({"measure": self.order.measure(logp)} if self.order.measure else {})

        read = self.network(batch, state.fresh, reader, cache=cache).read
        return replace(
            state,
            tokens=read["token"].where(state.fresh, state.tokens),
            logp=read["logp"].where(state.fresh, state.logp),
            measure=read.get("measure", state.measure).where(state.fresh, state.measure),
        )

    def _schedule(self, state: State, step: int, limit: int) -> Tensor:
        """How many positions each row re-masks; 0 ends it."""
        if self.settings.threshold is not None:
            doubtful = (state.fresh & (state.logp <= math.log(self.settings.threshold))).sum(-1)
            return doubtful.clamp(max=state.fresh.sum(-1) - 1) * (step < limit)
        free = state.free.sum(-1)
        steps = free.clamp(max=limit)
        return free * (steps - step) // steps

    def _advance(self, state: State, size: Tensor) -> State:
        """Branch each row into its proposals, and keep the best of each start."""
        settings = self.settings
        movable = state.free
        if settings.threshold is not None:
            movable = state.fresh & (state.logp <= math.log(settings.threshold))
        priority = self.order.priority(state).masked_fill(~movable, torch.inf)
        sets, valid = PROPOSALS[settings.proposals](priority, size, settings.paths)
        state, fresh = state[valid.nonzero()[:, 0]], sets[valid]
        state = replace(state, fresh=fresh, tokens=state.tokens.masked_fill(fresh, self.network.layout.mask_id))
        if settings.paths == 1:
            return state
        return _survivors(state, (state.logp * ~fresh).sum(-1), settings.paths)


def _survivors(state: State, worth: Tensor, count: int) -> State:
    """The `count` different states of each start that are worth most. Of equal states, the best stays."""
    best_first = worth.argsort(descending=True, stable=True)
    state = state[best_first[state.start[best_first].argsort(stable=True)]]
    _, kind = torch.cat([state.start[:, None], state.tokens], dim=1).unique(dim=0, return_inverse=True)
    rows = torch.arange(len(state), device=kind.device)
    state = state[torch.zeros_like(rows).scatter_reduce(0, kind, rows, "amin", include_self=False)[kind] == rows]
    return state[state.rank < count]


def _trace(history: list[State], row: int) -> Candidate:
    """Follow a finished row back to its start."""
    steps = []
    for state in reversed(history):
        length = int(state.lengths[row])
        steps.append(Step(*(values[row, :length] for values in (state.fresh, state.tokens, state.logp))))
        row = int(state.parent[row])
    return Candidate(steps[::-1])
