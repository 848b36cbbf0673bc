"""The heads that pathmlm adds to a masked LM."""

import torch
from torch import Tensor, nn


class LengthHead(nn.Linear):
    """Logits over the target's length, closing token included, from the mean source state. Class n is length n."""

    def __init__(self, hidden_size: int, max_length: int) -> None:
        super().__init__(hidden_size, max_length + 1)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @torch.no_grad()
    def start_from(self, shares: Tensor) -> None:
        """Begin by predicting these shares, [max_length + 1], whatever the source."""
        self.bias.copy_((shares + 1e-8).log())

    def usual_limit(self) -> int:
        """A length that about 99% of the training targets stayed within: the bias starts as their distribution."""
        return max(2, int((self.bias.softmax(0).cumsum(0) < 0.99).sum()))
