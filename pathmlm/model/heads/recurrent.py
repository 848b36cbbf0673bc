"""A small recurrent head that chooses among each position's candidates, knowing all the slots before it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from pathmlm.model.heads.base import Draw, Features, Head, Loss, Sizes, unit
from pathmlm.model.heads.spans import NEVER, at_positions, covered, end_tokens, span_ends
from pathmlm.text.spans import FIRST_SPAN

FACTS = 9


class Candidates(NamedTuple):
    """What does not depend on the choices, at some positions: [rows, positions, candidates, ...] unless said."""

    slots: Tensor
    logp: Tensor
    keys: Tensor
    inputs: Tensor
    """[rows, positions, head width]: the pass's hidden state, and how many slots remain."""
    known: Tensor
    """[rows, positions, target width]: the slots that are chosen by then, or given."""
    positions: Tensor
    """[rows, positions]"""


class RecurrentHead(Head):
    """A GRU runs over the pass's hidden states and the slots that it has chosen, and corrects each candidate's logit.

    It keeps count of which of the source's tokens have been placed, so it can tell what is still to be said, and what
    would be said twice. The corrections start at zero. No gradient reaches the masked LM.
    """

    WIDTH, FARTHEST = 192, 24
    needs, loss_names, candidates = ("hidden", "source", "candidates"), ("recurrent_loss",), 32

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        width = self.WIDTH
        self.hidden, self.remaining = nn.Linear(sizes.hidden, width), nn.Embedding(self.FARTHEST + 1, width)
        self.source, self.token = nn.Linear(sizes.hidden, 3 * width), nn.Linear(sizes.embedding, width)
        self.gates = nn.Linear(3 * width, 3 * width)
        self.recurrence = nn.Parameter(torch.randn(width, 3 * width) / (3 * width) ** 0.5)
        self.query, self.facts = nn.Linear(2 * width, 2 * width + FACTS + 1), nn.Linear(FACTS, width)
        self.score = nn.Linear(width, 1 + FACTS, bias=False)
        for weight in (self.remaining.weight, self.score.weight, *self.query.parameters()):
            nn.init.zeros_(weight)
        self.token_keys: Tensor | None
        self.register_buffer("token_keys", None, persistent=False)

    @torch.no_grad()
    def prepare(self, embeddings: Tensor) -> None:
        self.token_keys = torch.cat([self.token(unit(part)) for part in embeddings.split(4096)])

    def losses(self, features: Features, objective: Any) -> dict[str, Loss]:
        """With the labels as the choices, all positions are scored at once."""
        candidates, content = self._candidates(features)
        previous = pad(candidates.keys[:, :-1, 0], (0, 0, 1, 0))
        logp, _ = self._logp(candidates, content, features.tokens, previous, torch.zeros_like(previous[:, 0]))
        return {"recurrent_loss": Loss(-(logp[..., 0] * features.masked).sum(), per="masks")}

    def choose(self, features: Features, draw: Draw | None, ways: int) -> tuple[Tensor, Tensor]:
        (candidates, content), chosen, found = self._candidates(features), features.tokens, []
        if ways > 1:
            content, chosen, *parts = (part.repeat_interleave(ways, 0) for part in (content, chosen, *candidates))
            candidates = Candidates(*parts)
        previous = state = torch.zeros_like(candidates.inputs[:, 0])
        rows = torch.arange(len(chosen), device=chosen.device)
        for at in range(chosen.shape[1]):
            own = Candidates(*(part[:, at : at + 1] for part in candidates))
            logp, state = self._logp(own, content, chosen, previous[:, None], state)
            index = draw(logp[:, 0], at) if draw else logp[:, 0].argmax(-1)
            chosen = own.slots[rows, :, index].where(candidates.positions == at, chosen)
            previous = own.keys[rows, 0, index]
            found.append((index, logp[:, 0]))
        indices, logps = zip(*found, strict=True)
        return torch.stack(indices, dim=1), torch.stack(logps, dim=1)

    def _candidates(self, features: Features) -> tuple[Candidates, Tensor]:
        """An unmasked position's only candidate is its own slot. Also gives each source token's content."""
        masked, real, source = features.masked, features.real, features.source
        slots = features.candidates.where(masked[..., None], features.tokens[..., None])
        only_first = (torch.arange(slots.shape[2], device=slots.device) == 0).float().log()
        logp = features.candidate_logp.where(masked[..., None], only_first).clamp(min=NEVER)

        opening, closing, content = (2 * self.source(unit(source.hidden.detach()))).chunk(3, dim=-1)
        first, last = span_ends(slots, source.ids.shape[1])
        keys = (at_positions(opening, first) + at_positions(closing, last)) * (slots >= FIRST_SPAN)[..., None]
        tokens = end_tokens(slots, source.ids)[0]
        keys = keys + 2 * (
            self.token(unit(features.embed(tokens))) if self.token_keys is None else self.token_keys[tokens]
        )
        in_source = (source.ids >= 0)[..., None]
        content = gelu(content) * in_source / in_source.sum(1, keepdim=True).sqrt()

        to_go = (real.sum(-1, keepdim=True) - real.cumsum(-1)).clamp(max=self.FARTHEST)
        inputs = 4 * self.hidden(unit(features.hidden.detach())) + 3 * self.remaining(to_go)
        positions = torch.arange(real.shape[1], device=real.device)
        known = real[:, None] & (
            (positions < positions[:, None]) | (~masked[:, None] & (positions > positions[:, None]))
        )
        return Candidates(slots, logp, keys, inputs, known, positions.expand_as(real)), content

    def _logp(
        self, candidates: Candidates, content: Tensor, chosen: Tensor, previous: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The candidates' log-probabilities, and the GRU's next state. `previous` are the keys of the slots before."""
        placed = (candidates.known.float() @ covered(chosen, content.shape[1])).clamp(max=1)
        states = []
        for gates in self.gates(torch.cat([candidates.inputs, previous, (1 - placed) @ content], dim=-1)).unbind(1):
            (reset, update, new), own = gates.chunk(3, dim=-1), (state @ self.recurrence).chunk(3, dim=-1)
            new = (new + (reset + own[0]).sigmoid() * own[2]).tanh()
            states.append(state := new.lerp(state, (update + own[1]).sigmoid()))
        query = self.query(torch.cat([torch.stack(states, dim=1), previous], dim=-1))[:, :, None]
        mixed, product, weights, sharpness = query.split([self.WIDTH, self.WIDTH, FACTS, 1], dim=-1)
        facts = _facts(candidates, chosen, placed)
        scores = self.score(gelu(candidates.keys + mixed + 3 * self.facts(facts)))
        logits = candidates.logp * (sharpness[..., 0] / 4).clamp(-2, 2).exp() + scores[..., 0]
        logits = logits + ((scores[..., 1:] + weights) * facts).sum(-1) + (candidates.keys @ product.mT)[..., 0]
        return logits.log_softmax(-1) + candidates.logp.logsumexp(-1, keepdim=True), state  # others keep their share


def _facts(candidates: Candidates, chosen: Tensor, placed: Tensor) -> Tensor:
    """[rows, positions, candidates, facts]: how each would repeat the known slots, and where it is copied from."""
    slots, at = candidates.slots, candidates.positions
    is_span, (first, last), sums = (
        slots >= FIRST_SPAN,
        span_ends(slots, placed.shape[2]),
        pad(placed.cumsum(-1), (1, 0)),
    )
    length = (last - first + 1).clamp(min=1)
    share = (sums.gather(2, last + 1) - sums.gather(2, first)) / length * is_span

    shifted, every = pad(chosen[:, :-1], (1, 0), value=-1), torch.arange(chosen.shape[1], device=chosen.device)
    before = shifted.gather(1, at)[..., None]
    equal = (slots[..., None] == chosen[:, None, None]) & candidates.known[:, :, None]
    repeats_pair = (equal & ((shifted[:, None] == before) & (every < at[..., None]))[:, :, None]).any(-1)
    latest_span = (every * (shifted >= FIRST_SPAN)).cummax(1).values.gather(1, at)
    reached = span_ends(shifted.gather(1, latest_span), placed.shape[2])[1][..., None]

    facts = [share, share > 0, equal.any(-1), slots == before, repeats_pair, is_span, length.log()]
    facts += [is_span & (first > reached), is_span & (first == reached + 1)]
    return torch.stack([fact.float() for fact in facts], dim=-1)
