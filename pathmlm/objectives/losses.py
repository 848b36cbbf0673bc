"""The fine-tuning losses. Each returns sums: the caller divides by the count of the whole optimiser step."""

import torch
from torch import Tensor


def masked_loss(logp: Tensor, chosen: Tensor, lengths: Tensor, elbo: bool = False) -> Tensor:
    """Summed cross-entropy of each target, [targets], from gold log-probabilities [targets, width].

    With `elbo`, a target of N tokens with m masks is weighted by N/m, which makes its expectation the mean negative
    log-likelihood over all orders (Kitouni et al. 2024, eq. 5).
    """
    loss = -(logp * chosen).sum(-1)
    return loss * lengths / chosen.sum(-1) if elbo else loss


def smoothed_lengths(lengths: Tensor, classes: int, deviation: float) -> Tensor:
    """[targets, classes]: a Gaussian around each true length, or all weight on it for a deviation of 0."""
    distance = torch.arange(classes, device=lengths.device) - lengths[:, None]
    return (-0.5 * (distance / max(deviation, 1e-3)) ** 2).softmax(-1)


def length_loss(logits: Tensor, lengths: Tensor, smoothing: float) -> Tensor:
    """Cross-entropy of the length head for each target, [targets]."""
    return -(smoothed_lengths(lengths, logits.shape[1], smoothing) * logits.log_softmax(-1)).sum(-1)


def planner_weights(logp: Tensor, chosen: Tensor, alpha: float) -> Tensor:
    """More weight on the masks that decoding by confidence would fill first (PAPL; Peng et al. 2025)."""
    return 1 + alpha * logp.detach().masked_fill(~chosen, -torch.inf).softmax(-1)
