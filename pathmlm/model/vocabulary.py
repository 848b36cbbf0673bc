"""Adding the characters that a model's tokenizer lacks."""

from dataclasses import replace
from typing import cast

import torch
from tokenizers import AddedToken
from torch import Tensor
from transformers import PreTrainedModel

from pathmlm.model.architectures import has_tied_output
from pathmlm.model.network import Network
from pathmlm.model.projection import OutputProjection


@torch.no_grad()
def add_characters(network: Network, characters: str) -> None:
    """Give each its tokens. Their embeddings are drawn like the others', and are the same in every run."""
    layout, backbone = network.layout, network.backbone
    if not (characters := "".join(one for one in characters if one not in layout.characters)):
        return
    tokenizer, known = layout.tokenizer, len(layout.tokenizer)
    tokenizer.add_tokens([AddedToken(form, normalized=False) for form in layout.forms_of(characters)])
    if len(tokenizer) > backbone.config.vocab_size:
        _resize(backbone, len(tokenizer))
    generator, output = torch.Generator().manual_seed(known), backbone.get_output_embeddings()
    for weight in dict.fromkeys(cast(Tensor, layer.weight) for layer in (backbone.get_input_embeddings(), output)):
        noise = torch.randn(len(tokenizer) - known, weight.shape[1], generator=generator)
        weight[known : len(tokenizer)] = weight[:known].mean(0) + weight[:known].std(0) * noise
    if (bias := getattr(output, "bias", None)) is not None:
        bias[known : len(tokenizer)] = bias[:known].mean()
    network.layout = replace(layout, characters=layout.characters + characters)
    network.projection = OutputProjection(range(backbone.config.vocab_size), backbone.config.vocab_size)


def _resize(backbone: PreTrainedModel, size: int) -> None:
    """transformers would tie an output layer that only the config says is tied, as Flan-T5's."""
    tied = backbone.config.tie_word_embeddings
    if not has_tied_output(backbone):
        backbone.config.tie_word_embeddings = False
    with torch.random.fork_rng(devices=[]):
        backbone.resize_token_embeddings(size, mean_resizing=False)
    backbone.config.tie_word_embeddings = tied
