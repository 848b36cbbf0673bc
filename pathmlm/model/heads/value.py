"""The head that judges a filled state, so that a beam of paths needs no other judge."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from pathmlm.model.heads.base import Features, Head, Sizes, unit
from pathmlm.model.heads.spans import covered, end_tokens
from pathmlm.text.spans import FIRST_SPAN

SLOT_FACTS, SOURCE_FACTS = 10, 3


class ValueHead(Head):
    """A path's value is its summed log-probability, plus a residual for each slot and each token of the source.

    A slot's residual reads the pass's hidden state, and the slots around it. A source token's reads how often it has
    been placed. Both start at zero. `stage: preference` trains them.
    """

    WIDTH = 128
    needs = ("hidden", "source")

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        width = self.WIDTH
        self.hidden, self.source = nn.Linear(sizes.hidden, width), nn.Linear(sizes.hidden, 2 * width)
        self.token, self.facts = nn.Linear(sizes.embedding, width), nn.Linear(SLOT_FACTS, width)
        self.context = nn.ModuleList(nn.Conv1d(width, width, kernel_size=3, padding=1) for _ in range(2))
        self.whole, self.placed = nn.Linear(2 * width, width), nn.Linear(SOURCE_FACTS, width)
        self.slot_score, self.source_score = (nn.Linear(width, size, bias=False) for size in (2, SOURCE_FACTS))
        for layer in (self.slot_score, self.source_score):
            nn.init.zeros_(layer.weight)

    def value(self, features: Features) -> Tensor:
        slots, real, source = features.tokens, features.real[..., None], features.source
        shared = source.ids, self.source(unit(source.hidden)), self.hidden(unit(features.hidden))
        ids, projected, hidden = (part.repeat_interleave(len(slots) // len(part), 0) for part in shared)
        in_source, (content, keys) = (ids >= 0)[..., None], projected.chunk(2, dim=-1)
        copies = covered(slots, ids.shape[1]) * real
        placings = copies + (slots[..., None] == ids[:, None]) * real
        counts = placings.sum(1)
        placed = torch.stack([counts > 0, counts > 1, copies.sum(1) > 0], dim=-1).float() * in_source
        keys = gelu(4 * keys + 3 * self.placed(placed))

        spans = copies @ content / copies.sum(-1, keepdim=True).clamp(min=1)
        last = self.token(unit(features.embed(end_tokens(slots, ids)[1])))
        states = 4 * (last + spans) + 2 * hidden + 3 * self.facts(_facts(features, copies))
        for layer in self.context:
            states = states + gelu(layer((states * real).mT).mT)
        means = [(one * part).sum(1) / part.sum(1).clamp(min=1) for one, part in ((states, real), (keys, in_source))]
        residual, trust = self.slot_score(gelu(states + self.whole(torch.cat(means, dim=-1))[:, None])).unbind(-1)
        own = (features.logp * 2 * (trust / 4).sigmoid() + residual / 4) * features.real
        return own.sum(-1) + (self.source_score(keys) * placed).sum((1, 2)) / 4


def _facts(features: Features, copies: Tensor) -> Tensor:
    """[rows, width, facts]: each slot's confidence, age, size and place, and how it repeats those before it."""
    slots, logp, real = features.tokens, features.logp.clamp(min=-10), features.real
    same = (slots[:, :, None] == slots[:, None]).tril(-1)
    pairs = same & pad(same, (1, 0, 1, 0))[:, :-1, :-1]
    triples = pairs & pad(pairs, (1, 0, 1, 0))[:, :-1, :-1]
    size, again = copies.sum(-1), (copies * (copies.cumsum(1) > 1)).sum(-1)
    facts = [logp / 3, logp.exp(), features.masked, slots >= FIRST_SPAN, size.log1p(), again / size.clamp(min=1)]
    facts += [same.any(-1), pairs.any(-1), triples.any(-1), real.cumsum(-1) / real.sum(-1, keepdim=True).clamp(min=1)]
    return torch.stack([fact.float() for fact in facts], dim=-1)
