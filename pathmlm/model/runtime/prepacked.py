"""A linear layer whose weights are laid out for oneDNN once, not at every call.

The operators are those that torch.compile lowers fp32 linear layers to.
"""

import torch
from torch import Tensor, nn

USUAL_ROWS = 512  # a hint for the layout; any number of rows works


class PrepackedLinear(nn.Module):
    """Gives what its `nn.Linear` gave, up to rounding. It cannot be trained, moved or saved."""

    weight = None  # T5 looks at it

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
        self.bias = None if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")
