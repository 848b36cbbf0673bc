"""Pairs of finished paths over one example, and how likely a model finds each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.search.orders import spacing_penalty
from pathmlm.decoding.search.trace import Candidate, Trace
from pathmlm.model.heads.length import Predictions, Ranking
from pathmlm.model.network import Network, read_gold
from pathmlm.model.packed.packing import lengths_of, pad
from pathmlm.model.runtime.transfer import to_device, upload
from pathmlm.objectives.ordering import plackett_luce, support
from pathmlm.training.stages.rollouts import Rollout


class Pair(NamedTuple):
    rollout: Rollout
    paths: tuple[Candidate, Candidate]
    """Once ranked, the winner is first."""
    tied: bool = False


def pairs_of(rollouts: Sequence[Rollout], trace: Trace) -> list[Pair]:
    """Waits for the trace."""
    paths = [start.finished[0] for start in trace.paths()]
    return [Pair(rollout, (paths[2 * i], paths[2 * i + 1])) for i, rollout in enumerate(rollouts)]


def token_likelihood(network: Network, pairs: Sequence[Pair], along_path: bool) -> Tensor:
    """[pairs, 2]: the mean log-probability of each path's final tokens.

    Along the path, a token is scored in the state in which it was last predicted; otherwise in the first state.
    """
    paths, inputs, reads = [], [], []
    for index, path in enumerate(_paths(pairs)):
        waiting = path.steps.masked[0]
        for step in range(path.last if along_path else 0, -1, -1):
            masked = path.steps.masked[step]
            read, waiting = masked & waiting, waiting & ~masked
            if read.any():
                paths.append(index)
                inputs.append(np.where(masked, network.layout.mask_id, path.steps.tokens[step]).tolist())
                reads.append(read)
    sources, owners = network.sources([pairs[index // 2].rollout.source for index in paths])
    gold, read, device = pad([pairs[i // 2].paths[i % 2].tokens for i in paths]), pad(reads, bool), network.device
    batch = sources.pack(owners, lengths_of(inputs), gold.shape[1]).with_targets(torch.from_numpy(pad(inputs)))
    batch = to_device(batch.reading(torch.from_numpy(read), int(read.sum())), device)
    return _per_position(network(batch, read_gold(upload(gold, device))).values["logp"].sum(-1), paths, pairs)


class Decisions:
    """Every point at which a path of these pairs chose what to keep, one row each."""

    def __init__(self, pairs: Sequence[Pair], trace: Trace) -> None:
        points = [(index, path, step) for index, path in enumerate(_paths(pairs)) for step in range(path.last)]
        self.pairs, self.paths, self.device = pairs, [index for index, _, _ in points], trace.states[0].tokens.device
        self.tokens = [tuple(path.steps.tokens[step].tolist()) for _, path, step in points]
        steps, rows = upload(np.array([(step, path.rows[step]) for _, path, step in points]), self.device).unbind(1)
        *seen, self.drawn = (
            torch.stack([getattr(state, name) for state in trace.states[:-1]])[steps, rows]
            for name in (*Predictions._fields, "priority")
        )
        self.predictions = Predictions(*seen)
        kept = [path.length - path.steps.masked[step + 1].sum() for _, path, step in points]
        self.kept = upload(np.array(kept), self.device)

    def survival(self) -> Tensor:
        """[rows, width]: whether the better path ends with this token in this place."""
        final = pad([self.pairs[i // 2].paths[0].tokens for i in self.paths], width=self.drawn.shape[1])
        return (self.predictions.tokens == upload(final, self.device)).float()

    def support(self) -> Tensor:
        """[rows, width]: how far each pair's references bear out this token among its neighbours."""
        rows = zip(self.tokens, self.paths, strict=True)
        shares = [support(tokens, self.pairs[i // 2].rollout.targets) for tokens, i in rows]
        return upload(pad(shares, np.float32, self.drawn.shape[1]), self.device)

    def likelihood(self, ranking: Ranking, noise: float) -> Tensor:
        """[pairs, 2]: the log-probability, per position, that a noisy roll-out draws each path's kept lists."""
        real, masked = self.predictions.real, self.predictions.masked
        picks = self.drawn.masked_fill(~real, -torch.inf).argsort(descending=True)
        penalty = spacing_penalty(ranking.spacing, torch.arange(real.shape[1], device=self.device))
        caused = penalty[picks] * masked.gather(1, picks)[:, :, None] * masked[:, None]
        logits = (ranking.priority[:, None] - (caused.cumsum(1) - caused)) / noise
        return _per_position(plackett_luce(logits, picks, self.kept, real), self.paths, self.pairs)


def _paths(pairs: Sequence[Pair]) -> list[Candidate]:
    return [path for pair in pairs for path in pair.paths]


def _per_position(values: Tensor, paths: list[int], pairs: Sequence[Pair]) -> Tensor:
    """Sum rows into the paths that own them, and divide by each path's number of generated positions."""
    counts = upload(np.array([len(path.free) for path in _paths(pairs)], np.float32), values.device)
    sums = torch.zeros_like(counts).index_add(0, upload(np.array(paths), values.device), values)
    return (sums / counts).view(-1, 2)
