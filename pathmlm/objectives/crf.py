"""A linear-chain conditional random field over each position's likeliest tokens (Sun et al. 2019)."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pathmlm.data.collate import Tensors
from pathmlm.model.heads.crf import OPTIONS, Lattice
from pathmlm.model.network import Network, Output, Reader, read_gold

Reduce = Callable[[Tensor, int], Tensor]
"""`torch.logsumexp` adds up all chains, and `torch.amax` takes the best."""


class Field(NamedTuple):
    """A chain takes one option at each position. Its score is the sum of theirs and of the transitions between them."""

    options: Tensor  # [rows, width, options]: tokens
    unary: Tensor  # [rows, width, options]: their log-probabilities
    transitions: Tensor  # [rows, width − 1, options, options]

    @classmethod
    def of(
        cls, network: Network, lattice: Lattice, unary: Tensor, tokens: Tensor, masked: Tensor, real: Tensor
    ) -> Self:
        """Where a position is not `masked`, its one option is its entry in `tokens`."""
        options = lattice.options.where(masked[..., None], tokens[..., None])
        only_first = (torch.arange(options.shape[2], device=options.device) == 0).float().log()
        transitions = network.transitions(lattice._replace(options=options)) * real[:, 1:, None, None]
        return cls(options, unary.where(masked[..., None], only_first), transitions)

    def messages(self, reduce: Reduce) -> tuple[Tensor, Tensor]:
        """For each option, the score of the chains' parts before it, and of those after it. Both run in one loop."""
        unary = torch.cat([self.unary, self.unary.flip(1)])
        both = _forward(unary, torch.cat([self.transitions, self.transitions.flip(1).mT]), reduce)
        return both[: len(self.unary)], both[len(self.unary) :].flip(1)


def crf_loss(network: Network, output: Output, batch: Tensors) -> Tensor:
    """[targets]: the negative log-probability of the gold chain, from a pass with `read_gold_and_rivals`.

    It trains the head alone: no gradient reaches the masked LM, which therefore decodes as well without the head.
    """
    assert output.hidden is not None and batch.inputs.read is not None
    lattice = Lattice(output.hidden.detach(), output.values["options"], batch.source_tokens)
    real = torch.arange(batch.gold.shape[1], device=batch.gold.device) < batch.lengths[:, None]
    _, unary, transitions = Field.of(network, lattice, output.values["unary"], batch.gold, batch.inputs.read, real)
    all_chains = (_forward(unary, transitions, torch.logsumexp)[:, -1] + unary[:, -1]).logsumexp(-1)
    return all_chains - unary[..., 0].sum(1) - transitions[..., 0, 0].sum(1)


def read_gold_and_rivals(gold: Tensor) -> Reader:
    """As `read_gold`, and the `options` with their `unary` scores: the gold token, then the likeliest others."""
    plain = read_gold(gold)

    def reader(logits: Tensor, cells: Tensor) -> dict[str, Tensor]:
        values, own = plain(logits, cells), gold.flatten()[cells, None]
        best, tokens = logits.detach().topk(min(OPTIONS, logits.shape[1]))
        rivals = (tokens == own).int().argsort(stable=True)[:, :-1]
        own_logp = values["logp"].detach()[:, None]
        rival_logp = best.gather(1, rivals) - logits.detach().gather(1, own) + own_logp
        return values | {
            "options": torch.cat([own, tokens.gather(1, rivals)], dim=1),
            "unary": torch.cat([own_logp, rival_logp], dim=1),
        }

    return reader


def _forward(unary: Tensor, transitions: Tensor, reduce: Reduce) -> Tensor:
    found = [torch.zeros_like(unary[:, 0])]
    for step in (unary[:, :-1, :, None] + transitions).unbind(1):
        found.append(reduce(found[-1][:, :, None] + step, 1))
    return torch.stack(found, dim=1)
