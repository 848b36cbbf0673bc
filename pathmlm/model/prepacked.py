"""Faster fp32 inference on a CPU: linear layers whose weights are laid out for oneDNN once, not at every call."""

import torch
from torch import Tensor, nn

from pathmlm.model.network import Network

USUAL_ROWS = 512  # a hint for the layout; any number of rows works


class PrepackedLinear(nn.Module):
    """Gives what its `nn.Linear` gave, up to rounding. It cannot be trained, moved or saved."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), USUAL_ROWS)
        self.bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


def prepack(network: Network, int8: bool = False) -> Network:
    """Replace the backbone's linear layers in place, where that is known to help and to keep the results."""
    on_x86 = network.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if on_x86 and torch.backends.mkldnn.is_available() and network.packed and network.backbone.dtype == torch.float32:
        for parent in list(network.backbone.modules()):
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(parent, name, PrepackedLinear(child))
    return network
