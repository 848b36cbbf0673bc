"""The search in fixed shapes, for torch.compile and CUDA graphs.

Rows and widths are rounded up to buckets, padding goes through the layers, and finished rows idle. That wastes
arithmetic, which a GPU has to spare, and leaves nothing in the loop that the host has to wait for.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from pathmlm.decoding.candidates import Candidate, Paths, Step
from pathmlm.decoding.proposals import swap
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import DEFAULT_STEPS, Decoding
from pathmlm.decoding.state import Start, State
from pathmlm.model.attention import Slots, SourceCache
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.network import Network

WIDTH_STEP = 16


class FixedSearch(Search):
    """One path for each start, with the same steps as `Search`."""

    @torch.no_grad()
    def run(
        self, source: Tokens, cache: SourceCache | None, starts: Sequence[Start], traced: bool = False
    ) -> list[Paths]:
        assert cache is not None
        device, rows = self.network.device, [*starts, *[starts[0]] * (_power_of_two(len(starts)) - len(starts))]
        width = -(-max(len(start.target) for start in starts) // WIDTH_STEP) * WIDTH_STEP
        state = State.of(rows, self.network.layout.mask_id, device, width)
        owners, extra = (
            torch.tensor([start.owner for start in rows], device=device),
            (0, _power_of_two(source.ids.shape[1]) - source.ids.shape[1]),
        )
        places = pad(Slots.of(source).places[owners], extra).flatten()
        source = Tokens(pad(source.ids[owners], extra), source.lengths[owners], padded=True)
        cache = [(key[places], value[places]) for key, value in cache]
        counts = [
            min(self.settings.steps or DEFAULT_STEPS, start.target.count(self.network.layout.mask_id))
            for start in starts
        ]
        self.network.banned(device)
        history, state = [], _cloned(state)
        with torch._dynamo.config.patch(recompile_limit=1024, accumulated_recompile_limit=1024):
            for step in torch.arange(1, max(counts) + 1, device=device):
                torch.compiler.cudagraph_mark_step_begin()
                filled, fresh, tokens = compiled_step(device.type)(self, state, source, cache, step.clone())
                history.append(_cloned(filled))  # a graph writes its outputs over those of its last run
                state = _cloned(replace(history[-1], fresh=fresh, tokens=tokens))
        steps = [Step(*(getattr(past, name).cpu() for name in Step._fields)) for past in history]
        return [
            Paths(
                [Candidate([Step(*(part[row, : len(start.target)] for part in step)) for step in steps[:count]])],
                [],
                count,
            )
            for row, (start, count) in enumerate(zip(starts, counts, strict=True))
        ]

    def step(self, state: State, source: Tokens, cache: SourceCache, step: Tensor) -> tuple[State, Tensor, Tensor]:
        """The filled state, and the next one's masks and tokens."""
        batch = Batch(source, Tokens(state.tokens, state.lengths, padded=True), state.start)
        filled = self._rank(self._fill(state, batch, cache, 0), 0)
        size = self.schedule(filled, step).clamp(min=0)  # type: ignore[arg-type]
        fresh = swap(filled.priority.masked_fill(~state.free, torch.inf), size, 1)[0][:, 0]
        tokens = filled.tokens.masked_fill(fresh, self.network.layout.mask_id)
        return replace(filled, hidden=state.hidden, spacing=state.spacing), fresh, tokens


def search_for(network: Network, settings: Decoding) -> Search:
    """The fixed search where it was asked for and the settings let shapes be known in advance."""
    simple = settings.paths == 1 and settings.threshold is None and not settings.is_random
    return (FixedSearch if network.compiles and simple else Search)(network, settings)


@cache
def compiled_step(device: str) -> Callable[..., tuple[State, Tensor, Tensor]]:
    return torch.compile(
        FixedSearch.step, fullgraph=True, dynamic=False, mode="reduce-overhead" if device == "cuda" else None
    )


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _cloned(state: State) -> State:
    """With no two fields that share memory, so that every step meets the same guards."""
    copies = {f.name: getattr(state, f.name).clone(memory_format=torch.contiguous_format) for f in fields(state)}
    return State(**copies)
