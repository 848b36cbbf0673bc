"""What pathmlm must know about transformers' masked LM classes, and checks for those it has not met."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from pathmlm.errors import InputError, first_line

PACKED = ("albert", "bert", "camembert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta")
"""Model types that take our attention function, and so prefix attention. All others run padded, with full attention."""


BEFORE_OUTPUT = {
    "albert": "predictions.dense predictions.activation predictions.LayerNorm",
    "bert": "cls.predictions.transform",
    "distilbert": "vocab_transform activation vocab_layer_norm",
    "electra": "generator_predictions",
    "modernbert": "head",
}
"""The layers between the encoder and the output layer, where they are not RoBERTa's."""


def first_position(backbone: PreTrainedModel) -> int:
    """The first token's position id. RoBERTa and its kin count from one past the padding id."""
    table = getattr(getattr(backbone.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def max_length(backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> int:
    """How many tokens one sequence may hold."""
    positions = getattr(backbone.config, "max_position_embeddings", None)
    return positions - first_position(backbone) if positions else min(tokenizer.model_max_length, 512)


def layers(backbone: PreTrainedModel) -> nn.ModuleList:
    """The encoder's repeated blocks."""
    return next((part for part in backbone.base_model.modules() if isinstance(part, nn.ModuleList)), nn.ModuleList())


def embedding_size(backbone: PreTrainedModel) -> int:
    return cast(nn.Embedding, backbone.get_input_embeddings()).embedding_dim


def feed_forward_size(config: PreTrainedConfig) -> int:
    return getattr(config, "intermediate_size", None) or getattr(config, "hidden_dim", 4 * config.hidden_size)


def linear_flops(config: PreTrainedConfig, tokens: int, logits: int) -> int:
    """The arithmetic of a forward pass's linear layers over `tokens`, with the output head at `logits` positions."""
    width, gated = config.hidden_size, config.model_type == "modernbert"
    layer = 4 * width**2 + (2 + gated) * width * feed_forward_size(config)
    return 2 * (tokens * config.num_hidden_layers * layer + logits * width * (width + config.vocab_size))


def set_dropout(backbone: PreTrainedModel, rate: float) -> None:
    """Set every dropout rate for this run. The configuration, which is saved, keeps its own."""
    for module in backbone.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        # ModernBERT, Longformer and ESM keep some rates as plain numbers.
        rates = [name for name, value in vars(module).items() if "dropout" in name and isinstance(value, float)]
        vars(module).update(dict.fromkeys(rates, rate))


def vocabulary_logits(backbone: PreTrainedModel, hidden: Tensor) -> Tensor:
    """Apply the masked LM's own output head: [positions, hidden size] to [positions, vocabulary]."""
    if backbone.config.model_type == "distilbert":
        for name in ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"):
            hidden = getattr(backbone, name)(hidden)
        return hidden
    if head := getattr(backbone, "lm_predictions", None):  # DeBERTa with `legacy: false`
        return head(hidden, backbone.get_input_embeddings())
    for layer in backbone.children():
        if layer is not backbone.base_model:
            hidden = layer(hidden)
    return hidden


def output_features(backbone: PreTrainedModel, hidden: Tensor) -> Tensor:
    """Apply the output head of a `PACKED` architecture up to its last layer: [..., embedding size]."""
    for name in BEFORE_OUTPUT.get(backbone.config.model_type, "lm_head.dense gelu lm_head.layer_norm").split():
        hidden = nn.functional.gelu(hidden) if name == "gelu" else backbone.get_submodule(name)(hidden)
    return hidden


@torch.no_grad()
def check_unfamiliar(backbone: PreTrainedModel, ordinary_ids: list[int], name: str) -> None:
    """Refuse an architecture on which our way of calling it would give other numbers than its own forward."""
    ids = torch.tensor([(ordinary_ids * 12)[:12]])
    mask = (torch.arange(12) < 8).long()[None]
    problem = None
    try:
        own = backbone(input_ids=ids[:, :8], attention_mask=mask[:, :8]).logits[0].float()
        hidden = backbone.base_model(input_ids=ids, attention_mask=mask)[0][0, :8]
        tolerance = 1e-3 if backbone.dtype == torch.float32 else 1e-1
        if (vocabulary_logits(backbone, hidden) - own).abs().max() > tolerance * own.abs().max():
            problem = "its predictions change with padding, or its output head cannot run on its own"
    except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
        problem = f"a trial pass failed ({first_line(error)})"
    if problem:
        raise InputError(
            f"cannot use '{name}' (architecture {backbone.config.model_type}): {problem}. "
            f"Tested architectures: {', '.join(PACKED)}, deberta-v2."
        )


def freeze_unused(backbone: PreTrainedModel, ordinary_ids: list[int]) -> list[str]:
    """Freeze the weights that a masked loss does not reach, such as a pooler's, and name them. DDP allows none."""
    ids = torch.tensor([(ordinary_ids * 8)[:8]])
    hidden = backbone.base_model(input_ids=ids, attention_mask=torch.ones_like(ids))[0][0]
    trained = {name: weight for name, weight in backbone.named_parameters() if weight.requires_grad}
    gradients = torch.autograd.grad(vocabulary_logits(backbone, hidden).sum(), [*trained.values()], allow_unused=True)
    unused = [name for name, gradient in zip(trained, gradients, strict=True) if gradient is None]
    for name in unused:
        trained[name].requires_grad_(False)
    return unused


def freeze_below(backbone: PreTrainedModel, layer: int) -> None:
    """Freeze all weights that come before this layer of the encoder."""
    if layer >= (count := len(layers(backbone))):
        raise InputError(f"model.freeze_layers is {layer}, and must leave one of the model's {count} layers. Lower it.")
    lowest_trained = next(layers(backbone)[layer].parameters())
    for weight in takewhile(lambda weight: weight is not lowest_trained, backbone.base_model.parameters()):
        weight.requires_grad_(False)


def drop_above(backbone: PreTrainedModel, count: int) -> None:
    """Keep only so many of the encoder's lowest layers (top-layer dropping; Sajjad et al. 2020)."""
    config = backbone.config
    if config.model_type not in PACKED or len(layers(backbone)) != config.num_hidden_layers:
        raise InputError(f"model.keep_layers cannot shorten a model of the type {config.model_type}. Leave it out.")
    if count > config.num_hidden_layers:
        raise InputError(f"model.keep_layers is {count}, and the model has only {config.num_hidden_layers}. Lower it.")
    del layers(backbone)[count:]
    config.num_hidden_layers = count
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:count]


def checkpoint_activations(backbone: PreTrainedModel) -> None:
    """Recompute each layer in the backward pass. The reentrant form would give wrong gradients in silence."""
    if backbone.config.model_type == "albert":
        for group in layers(backbone):
            group.forward = partial(_recomputed, group, group.forward)
    elif backbone.supports_gradient_checkpointing:
        enable = getattr(backbone, "activation_checkpointing_enable", None) or backbone.gradient_checkpointing_enable
        enable({"use_reentrant": False})
    else:
        kind = backbone.config.model_type
        raise InputError(f"transformers cannot checkpoint {kind}. Set model.activation_checkpointing to false.")


def _recomputed(module: nn.Module, forward: Callable[..., object], *args: object, **kwargs: object) -> object:
    call = partial(forward, **kwargs)
    return checkpoint(call, *args, use_reentrant=False) if module.training else call(*args)


def has_tied_output(backbone: PreTrainedModel) -> bool:
    """Whether the output layer is the embeddings. The config of Flan-T5 says so wrongly."""
    return backbone.get_output_embeddings().weight is backbone.get_input_embeddings().weight


def all_layers(model: nn.Module) -> list[nn.Module]:
    """The repeated blocks of the encoder and of any decoder."""
    if isinstance(model, nn.ModuleList):
        return list(model)
    return [layer for part in model.children() for layer in all_layers(part)]


def overflows_in_fp16(config: PreTrainedConfig) -> bool:
    """All but the smallest first T5s were trained in bf16, and their activations pass fp16's largest number."""
    return config.model_type.endswith("t5") and (config.is_gated_act or config.d_model >= 1024)


def turn_off_layerdrop(backbone: PreTrainedModel) -> None:
    """Under LayerDrop, ranks would skip different layers."""
    for module in backbone.modules():
        if getattr(module, "layerdrop", 0):
            vars(module)["layerdrop"] = 0.0
