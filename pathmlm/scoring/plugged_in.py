"""A user's scorer, which is given one text at a time and asks for the passes that it wants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pathmlm.errors import InputError
from pathmlm.plugins import Plugin
from pathmlm.scoring.config import Scoring
from pathmlm.scoring.likelihood import GoldTexts
from pathmlm.text.layout import Continuation


@dataclass
class GoldText:
    """A `plugins.ScoredText`."""

    gold: GoldTexts
    row: int
    tokens: Tensor
    greedy: bool = True

    def logp(self, masked: Tensor) -> Tensor:
        masked, length = torch.as_tensor(masked, device=self.tokens.device), len(self.tokens)
        if masked.dtype != torch.bool or masked.shape[1:] != (length,) or not masked.any():
            raise InputError(
                f"a scorer called text.logp with {masked.dtype} of shape {list(masked.shape)}. Give booleans of shape "
                f"[rows, {length}], some of them true."
            )
        padded = torch.nn.functional.pad(masked, (0, self.gold.tokens.shape[1] - length))
        logp, top = self.gold.read(np.full(len(masked), self.row), padded, padded, masked.sum(1).cpu().numpy())
        self.greedy &= bool(top[padded].all())
        return logp.masked_fill(~padded, 0)[:, :length]


def plugged_in(
    plugin: Plugin, gold: GoldTexts, texts: Sequence[Continuation], settings: Scoring
) -> tuple[Tensor, Tensor]:
    own = [GoldText(gold, row, gold.tokens[row, : text.scored]) for row, text in enumerate(texts)]
    scores = [plugin.number(text) for text in own]
    greedy, device = [text.greedy for text in own], gold.tokens.device
    return torch.tensor(scores, device=device), torch.tensor(greedy, device=device)
