"""Pairs of paths over one example, and how likely a model finds each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pathmlm.decoding.candidates import Candidate
from pathmlm.decoding.orders import spacing_penalty
from pathmlm.decoding.rollouts import NoisySearch, TwoStepSearch
from pathmlm.decoding.search import Search
from pathmlm.decoding.state import Start
from pathmlm.model.batch import Batch, Ids, Tokens, pad
from pathmlm.model.heads import Filled
from pathmlm.model.network import Network, read_gold
from pathmlm.objectives.ordering import plackett_luce, support
from pathmlm.randomness import seed_at
from pathmlm.training.datamodule import Draw


@dataclass
class Pair:
    source: Ids
    paths: tuple[Candidate, Candidate]
    """Once ranked, the winner is first."""
    tied: bool = False
    references: Sequence[str] = ()
    targets: Sequence[Ids] = ()
    """The references as tokens."""


def searched_pairs(policy: Network, draws: Sequence[Draw], steps: int, noise: float) -> list[Pair]:
    """Two noisy runs of the real search, from a blank of the target's length."""
    starts = [(draw, policy.layout.blank(len(draw.example.target)), side) for side in (0, 1) for draw in draws]
    found = _run(NoisySearch(policy, steps, noise), starts)
    return [Pair(draw.example.source, (found[i], found[len(draws) + i])) for i, draw in enumerate(draws)]


def published_pairs(reference: Network, draws: Sequence[Draw], by_confidence: bool) -> list[Pair]:
    """Two two-step paths over the masked example: random ones, or the most and the least confident."""
    mask = reference.layout.mask_id
    starts = [
        (
            draw,
            tuple(mask if chosen else t for t, chosen in zip(draw.example.target, draw.masked.chosen, strict=True)),
            0,
        )
        for draw in draws
    ]
    first = TwoStepSearch(reference, lambda state: state.logp if by_confidence else state.uniforms("first"))
    second = TwoStepSearch(reference, lambda state: -state.logp if by_confidence else state.uniforms("second"))
    sides = zip(draws, _run(first, starts), _run(second, starts), strict=True)
    return [Pair(draw.example.source, (one, other)) for draw, one, other in sides]


@torch.no_grad()
def _run(search: Search, starts: Sequence[tuple[Draw, Ids, int]]) -> list[Candidate]:
    batch = Batch.of([draw.example.source for draw, _, _ in starts], [t for _, t, _ in starts], search.network.device)
    owned = zip(batch.owner.tolist(), starts, strict=True)
    begun = [Start(owner, target, seed_at(draw.seed, side)) for owner, (draw, target, side) in owned]
    return [paths.finished[0] for paths in search.run(batch.source, search.network(batch.source).cache, begun)]


def token_likelihood(network: Network, pairs: Sequence[Pair], along_path: bool) -> Tensor:
    """[pairs, 2]: the mean log-probability of each path's final tokens.

    Along the path, a token is scored in the state in which it was last predicted; otherwise in the first state.
    """
    owners, sources, inputs, golds, wheres = [], [], [], [], []
    for index, (source, path) in enumerate((pair.source, path) for pair in pairs for path in pair.paths):
        waiting = path.steps[0].fresh
        for step in reversed(path.steps if along_path else path.steps[:1]):
            where, waiting = step.fresh & waiting, waiting & ~step.fresh
            if where.any():
                owners.append(index)
                sources.append(source)
                inputs.append(step.tokens.masked_fill(step.fresh, network.layout.mask_id).tolist())
                golds.append(path.steps[-1].tokens)
                wheres.append(where)
    read = network(Batch.of(sources, inputs, network.device), _padded(wheres), read_gold(_padded(golds))).read
    return _per_position(read["logp"].sum(-1), owners, pairs)


class Decisions:
    """Every point at which a path of these pairs chose what to keep, one row each."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        paths = [path for pair in pairs for path in pair.paths]
        places = [(i, t) for i, path in enumerate(paths) for t in range(len(path.steps) - 1)]
        self.owners = [i for i, _ in places]
        steps = [paths[i].steps[t] for i, t in places]
        fresh, tokens, logp, self.drawn, hidden = (_padded(field) for field in zip(*steps, strict=True))
        lengths = torch.tensor([len(step.tokens) for step in steps], device=tokens.device)
        self.filled = Filled(hidden, Tokens(tokens, lengths), logp, fresh)
        self.kept = lengths - torch.stack([paths[i].steps[t + 1].fresh.sum() for i, t in places])

    def survival(self) -> Tensor:
        """[rows, width]: whether the better path ends with this token in this place."""
        final = _padded([self.pairs[i // 2].paths[0].steps[-1].tokens for i in self.owners])
        return (self.filled.target.ids == final).float()

    def support(self) -> Tensor:
        """[rows, width]: how far each pair's references bear out this token among its neighbours."""
        target = self.filled.target
        rows = zip(target.ids.tolist(), target.lengths.tolist(), self.owners, strict=True)
        shares = [support(tuple(ids[:length]), self.pairs[i // 2].targets) for ids, length, i in rows]
        return pad(shares, torch.float).to(target.ids.device)

    def likelihood(self, priority: Tensor, spacing: Tensor, noise: float) -> Tensor:
        """[pairs, 2]: the log-probability, per position, that `NoisySearch` draws each path's kept lists."""
        real, fresh = self.filled.target.real, self.filled.fresh
        picks = self.drawn.masked_fill(~real, -torch.inf).argsort(descending=True)
        caused = spacing_penalty(spacing, real.shape[1])[picks] * fresh.gather(1, picks)[:, :, None] * fresh[:, None]
        logits = (priority[:, None] - (caused.cumsum(1) - caused)) / noise
        return _per_position(plackett_luce(logits, picks, self.kept, real), self.owners, self.pairs)


def _padded(rows: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(rows), batch_first=True)


def _per_position(values: Tensor, owners: list[int], pairs: Sequence[Pair]) -> Tensor:
    """Sum rows into the paths that own them, and divide by each path's number of generated positions."""
    counts = values.new_tensor([len(path.free) for pair in pairs for path in pair.paths])
    sums = torch.zeros_like(counts).index_add(0, torch.tensor(owners, device=values.device), values)
    return (sums / counts).view(-1, 2)
