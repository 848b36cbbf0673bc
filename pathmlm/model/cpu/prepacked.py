"""Faster inference on an x86 CPU: linear layers whose weights are laid out for oneDNN once, not at every call.

The operators are those that torch.compile lowers fp32 and quantised linear layers to.
"""

import torch
from torch import Tensor, nn

from pathmlm.errors import InputError
from pathmlm.model.fused import make_lean
from pathmlm.model.network import Network

USUAL_ROWS = 512  # a hint for the layout; any number of rows works
STEPS = 254  # one fewer than a byte has, so that rounding cannot leave it


class PrepackedLinear(nn.Module):
    """Gives what its `nn.Linear` gave, up to rounding. It cannot be trained, moved or saved."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), USUAL_ROWS)
        self.bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


class Int8Linear(nn.Module):
    """Weights have a scale for each output. Inputs have a range for each token, so no text depends on its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        # Without VNNI, sums of two products saturate in 16 bits.
        largest = 127 if torch.cpu._is_vnni_supported() else 63
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / largest
        rounded = (weight / self.scales[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, [USUAL_ROWS, weight.shape[1]])
        self.zeros, self.sums = torch.zeros(len(weight), dtype=torch.long), rounded.sum(1) * self.scales
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()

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
        return torch.addcmul(self.bias, product.addcmul_(zero, self.sums), step).view(*inputs.shape[:-1], -1)


def pack_linears(module: nn.Module, int8: bool) -> None:
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child) if int8 else PrepackedLinear(child))


def prepack(network: Network, int8: bool = False) -> Network:
    """Rebuild the backbone in place for inference, as far as that is known to work."""
    make_lean(network.backbone)
    on_x86 = network.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if on_x86 and torch.backends.mkldnn.is_available() and network.packed and network.backbone.dtype == torch.float32:
        pack_linears(network.backbone, int8)
    elif int8:
        raise InputError("precision int8 needs an x86 CPU, and an architecture that takes prefix attention. Use fp32.")
    return network
