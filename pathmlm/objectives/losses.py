"""The losses, as functions of tensors. Each returns sums: the caller divides by the whole optimiser step's count."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, relu


def masked_loss(logp: Tensor, chosen: Tensor, lengths: Tensor, elbo: bool = False) -> Tensor:
    """Summed cross-entropy of each target, [targets], from its labels' log-probabilities [targets, width].

    With `elbo`, a target of N tokens with m masks is weighted by N/m, which makes its expectation the mean negative
    log-likelihood over all orders (Kitouni et al. 2024, eq. 5).
    """
    loss = -(logp * chosen).sum(-1)
    return loss * lengths / chosen.sum(-1) if elbo else loss


def planner_weights(logp: Tensor, chosen: Tensor, alpha: float) -> Tensor:
    """More weight on the masks that decoding by confidence would fill first (PAPL; Peng et al. 2025)."""
    return 1 + alpha * logp.detach().masked_fill(~chosen, -torch.inf).softmax(-1)


def preference_loss(log_ratios: Tensor, beta: float, penalty: float) -> tuple[Tensor, Tensor]:
    """The loss and the margin of each pair of paths (Xiao et al., "Path Selection Makes BERT-family Good Generators").

    `log_ratios` is [pairs, 2], the winner first: each path's mean log-likelihood under the policy, less that under the
    reference. The penalty keeps both paths from becoming less likely than the reference finds them.
    """
    winner, loser = log_ratios.unbind(-1)
    return -logsigmoid(beta * (winner - loser)) + penalty * relu(-log_ratios).sum(-1), winner - loser


def ranking_loss(values: Tensor, rewards: Tensor) -> Tensor:
    """The Bradley-Terry loss of each group of paths, [groups]. Both are [groups, paths]; a NaN reward is no path.

    A pair weighs as much as its rewards differ, so the best values rank by expected reward.
    """
    gaps = (rewards[:, :, None] - rewards[:, None]).nan_to_num().clamp(min=0)
    losses = -logsigmoid(values[:, :, None] - values[:, None])
    return 10 * (gaps * losses).sum((1, 2)) / (gaps > 0).sum((1, 2)).clamp(min=1)
