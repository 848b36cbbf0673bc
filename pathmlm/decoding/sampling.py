"""Choosing a token from its distribution."""

import torch
from torch import Tensor


def without_special(logp: Tensor, banned: Tensor, closing_id: int, may_close: Tensor | bool) -> Tensor:
    """Rule out the `banned` ids in `logp` [n, vocabulary], in place, and the closing one unless `may_close` [n]."""
    if isinstance(may_close, Tensor):
        logp[:, closing_id].masked_fill_(~may_close, -torch.inf)
    elif not may_close:
        logp[:, closing_id].fill_(-torch.inf)
    return logp.index_fill_(1, banned, -torch.inf)


def sample(logp: Tensor, uniforms: Tensor, temperature: float, top_k: int | None, top_p: float | None) -> Tensor:
    """One token [n] from each row of `logp` [n, vocabulary], by inverting its distribution at `uniforms` [n]."""
    tokens = None
    if top_k is not None or top_p is not None:
        logp, tokens = logp.topk(min(top_k or logp.shape[1], logp.shape[1]))
    probabilities = ((logp - logp.amax(-1, keepdim=True)) / temperature).softmax(-1)
    if top_p is not None:
        probabilities = probabilities * (probabilities.cumsum(-1) - probabilities < top_p)
    total = probabilities.cumsum(-1)
    # The first place to reach a threshold above 0 is never a token of probability 0.
    drawn = torch.searchsorted(total, (1 - uniforms[:, None]) * total[:, -1:]).clamp(max=total.shape[1] - 1)
    return (drawn if tokens is None else tokens.gather(1, drawn))[:, 0]
