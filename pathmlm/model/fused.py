"""BERT's encoder layer for inference alone: one product for queries, keys and values, and no work that goes unread."""

from typing import Any

import torch
from torch import Tensor, nn

from pathmlm.model.attention import Packing

BERT_SHAPED = ("bert", "camembert", "electra", "roberta", "xlm-roberta")


class LeanLayer(nn.Module):
    """Takes over the weights of a transformers layer. The `last` one leaves zeros where no state is wanted."""

    def __init__(self, layer: Any, last: bool) -> None:
        super().__init__()
        attention = layer.attention.self
        self.heads, self.last = attention.num_attention_heads, last
        self.project = _side_by_side(attention.query, attention.key, attention.value)
        self.mix, self.mix_norm = layer.attention.output.dense, layer.attention.output.LayerNorm
        self.widen, self.activation = layer.intermediate.dense, layer.intermediate.intermediate_act_fn
        self.narrow, self.norm = layer.output.dense, layer.output.LayerNorm

    def forward(self, hidden: Tensor, *_: Any, packing: Packing, **__: Any) -> Tensor:
        """[1, tokens, hidden size] to the same."""
        states = hidden[0]
        mixed = packing.attend(*self.project(states).view(len(states), 3, self.heads, -1).unbind(1)).flatten(1)
        if not self.last or packing.wanted is None:
            return self._finish(states, mixed)[None]
        finished = self._finish(states[packing.wanted], mixed[packing.wanted])
        return torch.zeros_like(states).index_put_((packing.wanted,), finished)[None]

    def _finish(self, states: Tensor, mixed: Tensor) -> Tensor:
        states = self.mix_norm(self.mix(mixed).add_(states))
        return self.norm(self.narrow(self.activation(self.widen(states))).add_(states))


def make_lean(backbone: Any) -> None:
    """Replace the layers in place, where they have BERT's shape."""
    if backbone.config.model_type in BERT_SHAPED:
        layers = backbone.base_model.encoder.layer
        for number, layer in enumerate(layers):
            layers[number] = LeanLayer(layer, last=number == len(layers) - 1)


def _side_by_side(*linears: nn.Linear) -> nn.Linear:
    joined = nn.Linear(linears[0].in_features, sum(linear.out_features for linear in linears), device="meta")
    for name in ("weight", "bias"):
        setattr(joined, name, nn.Parameter(torch.cat([getattr(linear, name).detach() for linear in linears]), False))
    return joined
