"""Low-rank adapters (Hu et al. 2021) on every linear layer of the encoder, through peft."""

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from pathmlm.errors import optional_import


def add_adapters(backbone: PreTrainedModel, rank: int, alpha: float) -> None:
    """Add adapters in place, and freeze the backbone's own weights."""
    peft = optional_import("peft", "lora")
    inside = set(backbone.base_model.modules()) - {backbone.get_output_embeddings()}
    linear = [
        name for name, module in backbone.named_modules() if isinstance(module, nn.Linear | Conv1D) and module in inside
    ]
    transposed = any(isinstance(module, Conv1D) for module in inside)  # as GPT-2 keeps its weights
    config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=linear, fan_in_fan_out=transposed)
    peft.inject_adapter_in_model(config, backbone)
    del backbone.peft_config  # to transformers it stays a plain model


def merge_adapters(backbone: PreTrainedModel) -> None:
    """Add the adapters to the weights, and remove them."""
    layer = optional_import("peft.tuners.lora", "lora").LoraLayer
    for name, module in list(backbone.named_modules()):
        if isinstance(module, layer):
            module.merge()
            backbone.set_submodule(name, module.get_base_layer())
    backbone.requires_grad_(True)
