"""Linear layers for inference on an x86 CPU, on the oneDNN operators that torch.compile lowers linear layers to."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pathmlm.model.runtime.quantising import for_this_cpu

USUAL_ROWS = 512  # a hint for the layout; any number of rows works
STEPS = 254  # one fewer than a byte has, so that rounding cannot leave it


class PrepackedLinear(nn.Module):
    """An fp32 layer whose weights are laid out once, not at every call. It cannot be trained, moved or saved."""

    weight = None  # T5 looks at it

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
        self.bias = None if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


class Int8Linear(nn.Module):
    """8-bit weights with a scale for each output, and inputs with a range for each token: no text sees its batch."""

    weight = None  # T5 looks at it

    def __init__(self, weight: Tensor, bias: Tensor | None, stored: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        levels, self.scales, self.sums = for_this_cpu(weight, stored or {})
        self.packed = torch.ops.onednn.qlinear_prepack(levels, [USUAL_ROWS, weight.shape[1]])
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach()

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_zeros(*inputs.shape[:-1], len(self.bias))
        rows = inputs.flatten(0, -2)
        low = rows.amin(1, keepdim=True)
        step = rows.amax(1, keepdim=True).sub_(low).div_(STEPS).clamp_(min=1e-12)
        zero = low.div_(step).round_()  # a whole number of steps, so that 0 stays exact
        levels = torch.addcdiv(0.5 - zero, rows, step).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self.bias, product.addcmul_(zero, self.sums), step, out=product)
        return product.view(*inputs.shape[:-1], -1)
