"""A small recurrent head that chooses among each position's candidates, knowing all the slots before it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, pad

from pathmlm.model.heads.base import Draw, Features, Head, Loss, Sizes, unit
from pathmlm.model.heads.spans import NEVER, at_positions, covered, end_tokens, span_ends
from pathmlm.text.spans import FIRST_SPAN

FACTS = 9


class Candidates(NamedTuple):
    """What does not depend on the choices, at some positions: [rows, positions, candidates, ...] unless said."""

    slots: Tensor
    logp: Tensor
    keys: Tensor
    first: Tensor
    last: Tensor
    """A span's ends in the source. Both are −1 for a token."""
    inputs: Tensor
    """[rows, positions, head width]: the pass's hidden state, and how many slots remain."""
    known: Tensor
    """[rows, positions, 1, target width]: the slots that are chosen by then, or given."""


class Context(NamedTuple):
    """What the choices so far mean at some positions: [rows, positions, ...]."""

    previous: Tensor
    """The key of the slot before."""
    before: Tensor
    """[..., 1]: that slot."""
    reached: Tensor
    """[..., 1]: where in the source the latest span ended."""
    placed: Tensor
    """[..., source width]: 1 where a known slot copies the source."""
    follows: Tensor
    """[..., 1, target width]: the earlier positions that come after a slot like `before`."""


class RecurrentHead(Head):
    """A GRU runs over the pass's hidden states and the slots that it has chosen, and corrects each candidate's logit.

    It keeps count of which of the source's tokens have been placed, so it can tell what is still to be said, and what
    would be said twice. The corrections start at zero. Its loss trains the masked LM too, which then learns to give
    it the states and the candidates that it needs.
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
        labels, width = features.tokens, content.shape[1]
        previous, before = pad(candidates.keys[:, :-1, 0], (0, 0, 1, 0)), pad(labels[:, :-1], (1, 0), value=-1)
        latest_span = (torch.arange(labels.shape[1], device=labels.device) * (before >= FIRST_SPAN)).cummax(1).values
        reached = span_ends(before.gather(1, latest_span), width)[1]
        placed = (candidates.known[:, :, 0].float() @ covered(labels, width)).clamp(max=1)
        follows = (before[..., None] == before[:, None]).tril(-1)[:, :, None]
        context = Context(previous, before[..., None], reached[..., None], placed, follows)
        states = [torch.zeros_like(previous[:, 0])]
        for gates in self._gates(candidates, context, content).unbind(1):
            states.append(self._next_state(gates, states[-1]))
        logp = self._logp(candidates, context, labels[:, None], torch.stack(states[1:], dim=1))
        return {"recurrent_loss": Loss(-(logp[..., 0] * features.masked).sum(), per="masks")}

    def choose(self, features: Features, draw: Draw | None, ways: int) -> tuple[Tensor, Tensor]:
        """Position by position. A row's ways take the place of `Context`'s positions, and share its candidates."""
        memo = {} if features.memo is None else features.memo
        candidates, content = memo["recurrent"] = memo.get("recurrent") or self._candidates(features)
        given = (candidates.known[:, :, 0].float().triu(1) @ covered(features.tokens, content.shape[1])).clamp(max=1)
        parts = (part[:, :, None].expand(-1, -1, ways, *part.shape[2:]).unbind(1) for part in (given, *candidates))
        chosen, placed = features.tokens[:, None].repeat(1, ways, 1), given.new_zeros(len(given), ways, given.shape[2])
        state = previous = content.new_zeros(len(given), ways, self.WIDTH)
        befores, in_source, found = torch.full_like(chosen, -2), torch.arange(given.shape[2], device=given.device), []
        before, reached = befores[..., :1] + 1, befores[..., :1] + 2
        for at, (later, *here) in enumerate(zip(*parts, strict=True)):
            own = Candidates(*here)
            context = Context(previous, before, reached, placed.maximum(later), (befores == before)[:, :, None])
            state = self._next_state(self._gates(own, context, content), state)
            logp = self._logp(own, context, chosen, state).flatten(0, 1)
            found.append((index := draw(logp, at) if draw else logp.argmax(-1), logp))
            befores[..., at : at + 1], index = before, index.view(-1, ways, 1)
            before, first, last = (part.gather(2, index) for part in (own.slots, own.first, own.last))
            chosen[..., at : at + 1], previous = before, own.keys[:, 0].gather(1, index.expand_as(previous))
            reached, placed = reached.where(last < 0, last), placed.maximum((in_source >= first) & (in_source <= last))
        indices, logps = zip(*found, strict=True)
        return torch.stack(indices, dim=1), torch.stack(logps, dim=1)

    def _candidates(self, features: Features) -> tuple[Candidates, Tensor]:
        """An unmasked position's only candidate is its own slot. Also gives each source token's content."""
        masked, real, source = features.masked, features.real, features.source
        slots = features.candidates.where(masked[..., None], features.tokens[..., None])
        only_first = (torch.arange(slots.shape[2], device=slots.device) == 0).float().log()
        logp = features.candidate_logp.where(masked[..., None], only_first).clamp(min=NEVER)

        start_keys, end_keys, content = (2 * self.source(unit(source.hidden))).chunk(3, dim=-1)
        first, last = (end.masked_fill(slots < FIRST_SPAN, -1) for end in span_ends(slots, source.ids.shape[1]))
        # In place, since these are the largest tensors of a pass. A token reads the row of zeros in front.
        keys = at_positions(pad(start_keys, (0, 0, 1, 0)), first + 1)
        keys += at_positions(pad(end_keys, (0, 0, 1, 0)), last + 1)
        keys.add_(self._token_keys(end_tokens(slots, source.ids)[0], features), alpha=2)
        in_source = (source.ids >= 0)[..., None]
        content = gelu(content) * in_source / in_source.sum(1, keepdim=True).sqrt()

        to_go = (real.sum(-1, keepdim=True) - real.cumsum(-1)).clamp(max=self.FARTHEST)
        inputs = 4 * self.hidden(unit(features.hidden)) + 3 * self.remaining(to_go)
        positions = torch.arange(real.shape[1], device=real.device)
        known = real[:, None] & (
            (positions < positions[:, None]) | (~masked[:, None] & (positions > positions[:, None]))
        )
        return Candidates(slots, logp, keys, first, last, inputs, known[:, :, None]), content

    def _token_keys(self, tokens: Tensor, features: Features) -> Tensor:
        if self.token_keys is not None:
            return embedding(tokens, self.token_keys)
        if not tokens.is_cpu:  # where finding the different ones would make the host wait
            return self.token(unit(features.embed(tokens)))
        different, index = tokens.unique(return_inverse=True)
        return embedding(index, self.token(unit(features.embed(different))))

    def _gates(self, candidates: Candidates, context: Context, content: Tensor) -> Tensor:
        """The GRU's input: the hidden state, the slot before, and what the source still has to place."""
        return self.gates(torch.cat([candidates.inputs, context.previous, (1 - context.placed) @ content], dim=-1))

    def _next_state(self, gates: Tensor, state: Tensor) -> Tensor:
        (reset, update, new), own = gates.chunk(3, dim=-1), (state @ self.recurrence).chunk(3, dim=-1)
        return new.addcmul((reset + own[0]).sigmoid(), own[2]).tanh().lerp(state, (update + own[1]).sigmoid())

    def _logp(self, candidates: Candidates, context: Context, chosen: Tensor, states: Tensor) -> Tensor:
        """The candidates' log-probabilities, given the GRU's `states` and the `chosen` slots [rows, any, width]."""
        query = self.query(torch.cat([states, context.previous], dim=-1))[:, :, None]
        mixed, product, weights, sharpness = query.split([self.WIDTH, self.WIDTH, FACTS, 1], dim=-1)
        facts = _facts(candidates, context, chosen)
        scores = self.score(gelu((candidates.keys + mixed).add_(self.facts(facts), alpha=3)))
        logits = candidates.logp * (sharpness[..., 0] / 4).clamp(-2, 2).exp() + scores[..., 0]
        logits = logits + ((scores[..., 1:] + weights) * facts).sum(-1) + (candidates.keys * product).sum(-1)
        return logits.log_softmax(-1) + candidates.logp.logsumexp(-1, keepdim=True)  # others keep their share


def _facts(candidates: Candidates, context: Context, chosen: Tensor) -> Tensor:
    """[rows, positions, candidates, facts]: how each would repeat the known slots, and where it is copied from."""
    slots, first, stop = candidates.slots, candidates.first, candidates.last + 1
    length, jump, sums = stop - first, first - context.reached, pad(context.placed.cumsum(-1), (1, 0))
    share = (sums.gather(2, stop) - sums.gather(2, first.clamp(min=0))) / length
    equal = slots[..., None] == chosen[:, :, None]
    repeats = (equal & candidates.known).any(-1), slots == context.before, (equal & context.follows).any(-1)
    return torch.stack([share, share > 0, *repeats, stop > 0, length.log(), jump > 0, jump == 1], dim=-1)
