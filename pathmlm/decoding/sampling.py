"""Choosing a token from its distribution."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pathmlm.model.network import Network
from pathmlm.model.projection import OutputProjection, Prediction
from pathmlm.model.runtime.transfer import upload
from pathmlm.text.spans import FIRST_SPAN


class AllowedTokens:
    """What decoding may write: ordinary tokens and spans but the `excluded`, and the closing token where it is told."""

    def __init__(
        self, network: Network, excluded: Sequence[int] = (), projection: OutputProjection | None = None
    ) -> None:
        projection = projection or network.projection
        self.banned, self.closing = network.banned(projection), projection.column(network.layout.sep_id)
        if excluded:
            columns = np.flatnonzero(np.isin(projection.host_ids, excluded))
            self.banned = torch.cat([self.banned, upload(columns, network.device)])
        spans = [slot for slot in excluded if slot >= FIRST_SPAN]
        self.spans = upload(np.array(spans), network.device) if spans else None

    def logp(self, prediction: Prediction, may_close: Tensor | bool, penalty: float = 0.0) -> Tensor:
        """Log-probabilities [n, columns], and −∞ for what is not allowed. `may_close` is one flag, or n.

        `penalty` is taken from the closing token's logit.
        """
        logp = prediction.logp
        if penalty:
            logp = logp - (logp[:, self.closing, None].exp() * math.expm1(-penalty)).log1p()
            logp[:, self.closing] -= penalty
        if isinstance(may_close, Tensor):
            logp[:, self.closing].masked_fill_(~may_close, -torch.inf)
        elif not may_close:
            logp[:, self.closing].fill_(-torch.inf)
        if self.spans is not None and prediction.spans is not None:
            logp[:, len(prediction.ids) :].masked_fill_((prediction.spans[..., None] == self.spans).any(-1), -torch.inf)
        return logp.index_fill_(1, self.banned, -torch.inf)


def sample(logp: Tensor, uniforms: Tensor, temperature: float, top_k: int | None, top_p: float | None) -> Tensor:
    """Draw one column [n] from each row of `logp` [n, columns], by inverting its distribution at `uniforms` [n]."""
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
