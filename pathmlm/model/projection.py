"""From hidden states to logits, and what is read from the logits before they are let go."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from pathmlm.model.architectures import vocabulary_logits

Reader = Callable[[Tensor, Tensor], dict[str, Tensor]]
"""Turns the logits [n, columns] of cells [n] into named values [n, ...], so that logits are never kept."""

CANDIDATES = 16
"""How many of a position's likeliest tokens are shown to a head that chooses among them."""


class OutputProjection(nn.Module):
    """The masked LM's own output layer. A subclass may compute fewer columns, or others.

    A column's number is never taken for a token id: `ids[column]` and `columns[id]` translate between the two.
    """

    def __init__(self, ids: Sequence[int], vocabulary_size: int) -> None:
        """`ids` holds the token id of each column."""
        super().__init__()
        self.host_ids, columns = np.array(ids), np.full(vocabulary_size, -1)
        columns[self.host_ids] = np.arange(len(ids))
        self.ids, self.columns = (
            nn.Buffer(torch.from_numpy(one), persistent=False) for one in (self.host_ids, columns)
        )

    def logits(self, backbone: PreTrainedModel, hidden: Tensor) -> Tensor:
        """[n, hidden size] to [n, columns]."""
        return vocabulary_logits(backbone, hidden)

    def column(self, token: int) -> int:
        """A token's column, found on the host."""
        return int(np.flatnonzero(self.host_ids == token)[0])

    def label_reader(self, labels: Tensor, uniform: bool = False, candidates: bool = False) -> Reader:
        """Reads `logp`, the log-probability of the `labels` [targets, width], and `top`: whether they rank first.

        With `uniform` it also reads the mean log-probability of all columns, for label smoothing. With `candidates` it
        reads those and their `candidate_logp`, without a gradient: the label, then the likeliest other tokens.
        """

        def reader(logits: Tensor, cells: Tensor) -> dict[str, Tensor]:
            logp, label = logits.log_softmax(-1), self.columns[labels.flatten()[cells, None]]
            own = logp.gather(1, label)[:, 0]
            values = {"logp": own, "top": own >= logp.detach().amax(-1)}
            if uniform:
                values["uniform"] = logp.mean(-1)
            if candidates:
                best = logp.detach().topk(min(CANDIDATES, logp.shape[1])).indices
                chosen = torch.cat([label, best.gather(1, (best == label).int().argsort(stable=True)[:, :-1])], dim=1)
                values |= {"candidates": self.ids[chosen], "candidate_logp": logp.detach().gather(1, chosen)}
            return values

        return reader
