"""A small recurrent head that chooses among each position's candidates, knowing all the slots before it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from pathmlm.model.heads.base import Draw, Features, Head, Loss, Sizes, unit
from pathmlm.model.heads.spans import NEVER, at_positions, covered, end_tokens, span_ends
from pathmlm.text.spans import FIRST_SPAN

Pick = Callable[[Tensor, int], Tensor]
"""Gives an index [rows] from the log-probabilities [rows, candidates] at a position."""


class RecurrentHead(Head):
    """A GRU runs over the pass's hidden states and the slots that it has chosen, and corrects each candidate's logit.

    It keeps count of which of the source's tokens have been placed, so it can tell what is still to be said, and what
    would be said twice. The corrections start at zero. No gradient reaches the masked LM.
    """

    WIDTH, FACTS, FARTHEST = 192, 9, 24
    needs, loss_names, candidates = ("hidden", "source", "candidates"), ("recurrent_loss",), 32

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        width = self.WIDTH
        self.hidden, self.remaining = nn.Linear(sizes.hidden, width), nn.Embedding(self.FARTHEST + 1, width)
        self.source = nn.Linear(sizes.hidden, 3 * width)
        self.first, self.last = nn.Linear(sizes.embedding, width), nn.Linear(sizes.embedding, width)
        self.cell, self.facts = nn.GRUCell(3 * width, width), nn.Linear(self.FACTS, width)
        self.query, self.score = (
            nn.Linear(width, 2 * width + self.FACTS + 1),
            nn.Linear(width, 1 + self.FACTS, bias=False),
        )
        for weight in (self.remaining.weight, self.score.weight, *self.query.parameters()):
            nn.init.zeros_(weight)

    def losses(self, features: Features, objective: Any) -> dict[str, Loss]:
        logp = self._run(features, lambda logp, _: logp.new_zeros(len(logp), dtype=torch.long))[1]
        return {"recurrent_loss": Loss(-(logp[..., 0] * features.masked).sum(), per="masks")}

    def choose(self, features: Features, draw: Draw | None) -> tuple[Tensor, Tensor]:
        return self._run(features, draw or (lambda logp, _: logp.argmax(-1)))

    def _run(self, features: Features, pick: Pick) -> tuple[Tensor, Tensor]:
        """From left to right: the index that is picked at each position, and the candidates' log-probabilities."""
        masked, real, source = features.masked[..., None], features.real, features.source
        slots, width = features.candidates.where(masked, features.tokens[..., None]), source.ids.shape[1]
        only_first = (torch.arange(slots.shape[2], device=slots.device) == 0).float().log()
        unary = features.candidate_logp.where(masked, only_first).clamp(min=NEVER)
        is_span, (starts, ends), (first, last) = (
            slots >= FIRST_SPAN,
            span_ends(slots, width),
            end_tokens(slots, source.ids),
        )

        opening, closing, content = (2 * self.source(unit(source.hidden.detach()))).chunk(3, dim=-1)
        context = (at_positions(opening, starts) + at_positions(closing, ends)) * is_span[..., None]
        keys, content = (
            2 * self.first(unit(features.embed(first))) + context,
            gelu(content) * (source.ids >= 0)[..., None],
        )
        # Unbound once, since the backward pass of each slice would fill a whole tensor.
        values = (2 * self.last(unit(features.embed(last))) + context).unbind(1)
        to_go = (real.sum(-1, keepdim=True) - real.cumsum(-1)).clamp(max=self.FARTHEST)
        inputs = 4 * self.hidden(unit(features.hidden.detach())) + 3 * self.remaining(to_go)
        # What is given counts as placed from the start.
        chosen = features.tokens.where(real & ~features.masked, -1)
        placed, lengths = covered(chosen, width).amax(1), ends - starts + 1
        rows, positions = (
            torch.arange(len(slots), device=slots.device),
            torch.arange(slots.shape[1], device=slots.device),
        )
        state, previous = torch.zeros_like(inputs[:, 0]), torch.zeros_like(inputs[:, 0])
        before, reached, found = torch.full_like(chosen[:, :1], -2), torch.zeros_like(chosen[:, :1]), []
        for at, (own, key, given) in enumerate(zip(slots.unbind(1), keys.unbind(1), inputs.unbind(1), strict=True)):
            unsaid = ((1 - placed)[:, None] @ content)[:, 0] / (source.ids >= 0).sum(1, keepdim=True).sqrt()
            state = self.cell(torch.cat([given, previous, unsaid], dim=-1), state)
            sums, span, start = pad(placed.cumsum(-1), (1, 0)), is_span[:, at], starts[:, at]
            share = (sums.gather(1, ends[:, at] + 1) - sums.gather(1, start)) / lengths[:, at].clamp(min=1) * span
            equal = own[..., None] == chosen[:, None]
            repeats_pair = (equal[..., 1:] & (chosen[:, :-1] == before)[:, None]).any(-1)
            known = [share, share > 0, equal.any(-1), own == before, repeats_pair, span, span & (start > reached)]
            known += [span & (start == reached + 1), lengths[:, at].clamp(min=1).log()]
            facts = torch.stack([fact.float() for fact in known], dim=-1)
            mixed, product, weights, gate = self.query(state)[:, None].split(
                [self.WIDTH, self.WIDTH, self.FACTS, 1], -1
            )
            corrections = self.score(gelu(key + mixed + 3 * self.facts(facts)))
            corrections = corrections[..., 0] + ((corrections[..., 1:] + weights) * facts).sum(-1)
            logits = unary[:, at] * (gate[..., 0] / 4).clamp(-2, 2).exp() + corrections + (key * product).sum(-1)
            logp = logits.log_softmax(-1) + unary[:, at].logsumexp(-1, keepdim=True)  # other slots keep their share
            found.append((index := pick(logp, at), logp))

            before = own[rows, index][:, None]
            previous = values[at][rows, index]
            chosen, placed = before.where(positions == at, chosen), placed.maximum(covered(before[:, 0], width))
            reached = ends[rows, at, index][:, None].where(before >= FIRST_SPAN, reached)
        indices, logps = zip(*found, strict=True)
        return torch.stack(indices, dim=1), torch.stack(logps, dim=1)
