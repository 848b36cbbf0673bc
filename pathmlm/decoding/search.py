"""The one batched loop behind Mask-Predict, path selection, infilling and roll-outs.

Mask-Predict is from Ghazvininejad et al. 2019, path selection from Xiao et al., "Path Selection Makes BERT-family
Good Generators", and the threshold from Fast-dLLM (Wu et al. 2025).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pathmlm.decoding.candidates import Candidate, Paths, Step
from pathmlm.decoding.orders import ORDERS
from pathmlm.decoding.proposals import PROPOSALS
from pathmlm.decoding.sampling import sample
from pathmlm.decoding.settings import DEFAULT_STEPS, Decoding
from pathmlm.decoding.state import Start, State
from pathmlm.errors import InputError
from pathmlm.model.attention import SourceCache
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.heads import Filled
from pathmlm.model.network import Network


class Search:
    """Fill all masks, then re-mask what the order likes least, along the best `paths` paths of each start."""

    keeps_hidden = False
    """Whether finished paths carry the hidden states of their steps."""
    closes_anywhere = False
    """Whether the closing token may stand elsewhere than last."""

    def __init__(self, network: Network, settings: Decoding) -> None:
        name = settings.order or ("learned" if "order" in network.heads else "confidence")
        if name == "learned" and "order" not in network.heads:
            raise InputError("this model has no order head. Train one with `stage: path`, or choose another order.")
        self.network, self.settings = network, replace(settings, order=name)
        self.order, self.learned = ORDERS[name], name == "learned"

    @torch.no_grad()
    def run(
        self, source: Tokens, cache: SourceCache | None, starts: Sequence[Start], traced: bool = False
    ) -> list[Paths]:
        """The paths of each start. Only if `traced` do they include those that were dropped."""
        device = self.network.device
        state = State.of(starts, self.network.layout.mask_id, device)
        owners = torch.tensor([start.owner for start in starts], device=device)
        history: list[State] = []
        finished: list[list[Candidate]] = [[] for _ in starts]
        dropped: list[list[Candidate]] = [[] for _ in starts]
        while len(state):
            step = len(history) + 1
            state = self._fill(
                state, Batch(source, Tokens(state.tokens, state.lengths), owners[state.start]), cache, step
            )
            size = self.schedule(state, step)
            if size.any():
                state = self._rank(state, step)
            if not self.keeps_hidden:
                state = replace(state, hidden=state.hidden[:, :, :0].clone())
            history.append(state)
            for row in (size == 0).nonzero()[:, 0].tolist():
                finished[int(state.start[row])].append(_trace(history, row))
            going = size.nonzero()[:, 0]
            state = replace(state[going], parent=going)
            if len(state):
                state = self._advance(state, size[going])
            for row in sorted(set(going.tolist()) - set(state.parent.tolist())) if traced else []:
                dropped[int(history[-1].start[row])].append(_trace(history, row))
        passes = torch.cat([past.start for past in history]).bincount(minlength=len(starts)).tolist()
        return list(map(Paths, finished, dropped, passes))

    def schedule(self, state: State, step: int) -> Tensor:
        """How many positions each row re-masks; 0 ends it."""
        limit = self.settings.steps or (DEFAULT_STEPS if self.settings.threshold is None else state.tokens.shape[1])
        if self.settings.threshold is not None:
            doubtful = (state.fresh & (state.logp <= math.log(self.settings.threshold))).sum(-1)
            return doubtful.clamp(max=state.fresh.sum(-1) - 1) * (step < limit)
        free = state.free.sum(-1)
        steps = free.clamp(max=limit)
        return free * (steps - step) // steps

    def priority(self, state: State, step: int) -> Tensor:
        return self.order.priority(state)

    def _fill(self, state: State, batch: Batch, cache: SourceCache | None, step: int) -> State:
        settings = self.settings
        temperature = settings.sampling_temperature
        uniforms = state.uniforms("token", step) if temperature else None

        def reader(logits: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
            closing = (columns == state.lengths[rows] - 1) | self.closes_anywhere
            logp = self.network.allowed(logits.log_softmax(-1), closing)
            if uniforms is None:
                token = logp.argmax(-1)
            else:
                token = sample(logp, uniforms[rows, columns], temperature, settings.top_k, settings.top_p)
            values = {"token": token, "logp": logp.gather(1, token[:, None])[:, 0]}
            return values | ({"measure": self.order.measure(logp)} if self.order.measure else {})

        output = self.network(batch, state.fresh, reader, cache=cache, hidden=self.learned)
        read = output.read
        return replace(
            state,
            hidden=batch.target.laid_out(output.hidden) if self.learned else state.hidden,
            tokens=read["token"].where(state.fresh, state.tokens),
            logp=read["logp"].where(state.fresh, state.logp),
            measure=read.get("measure", state.measure).where(state.fresh, state.measure),
        )

    def _rank(self, state: State, step: int) -> State:
        if self.learned:
            head = self.network(Filled(state.hidden, Tokens(state.tokens, state.lengths), state.logp, state.fresh))
            state = replace(state, measure=head.priority, spacing=head.spacing.expand(len(state), -1))
        return replace(state, priority=self.priority(state, step))

    def _advance(self, state: State, size: Tensor) -> State:
        """Branch each row into its proposals, and keep the best of each start."""
        settings = self.settings
        movable = state.free
        if settings.threshold is not None:
            movable = state.fresh & (state.logp <= math.log(settings.threshold))
        priority = state.priority.masked_fill(~movable, torch.inf)
        sets, valid = PROPOSALS[settings.proposals](priority, size, settings.paths)
        state, fresh = state[valid.nonzero()[:, 0]], sets[valid]
        state = replace(state, fresh=fresh, tokens=state.tokens.masked_fill(fresh, self.network.layout.mask_id))
        if settings.paths == 1:
            return state
        worth = (state.measure if self.learned else state.logp) * (state.free & ~fresh)
        return _survivors(state, worth.sum(-1), settings.paths)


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
        steps.append(Step(*(getattr(state, name)[row, :length] for name in Step._fields)))
        row = int(state.parent[row])
    return Candidate(steps[::-1])
