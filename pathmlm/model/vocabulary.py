"""Adding the characters that a model's tokenizer lacks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import torch
from more_itertools import batched
from tokenizers import AddedToken
from torch import Tensor
from transformers import PreTrainedModel

from pathmlm.model.architectures import has_tied_output
from pathmlm.model.network import Network
from pathmlm.model.projection import OutputProjection
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import spelt
from pathmlm.text.wordpiece import WORD


def lacking_characters(layout: Layout, texts: Iterable[str]) -> str:
    """Those that the texts need as tokens: they do not come back on their own, and nor does a word that has them.

    A space stands for two in a row. A capital that becomes a small letter is not lacking.
    """
    seen, suspects, lacking = {""}, set[str](), set[str]()
    for batch in batched(texts, 1024):
        text = " ".join(batch)
        new = ({*text} - {" "} | {" " * any("  " in one for one in batch)}) - seen
        samples = {one: f"{WORD}{spelt(one)}{WORD}" + f" {one} {WORD}" * (not one.isspace()) for one in new}
        seen, suspects = seen | new, suspects | _changed(layout, samples)
        if (suspects - lacking).intersection(text):
            words = {word: f"{word} {word}" for word in text.split() if not (suspects - lacking).isdisjoint(word)}
            lacking |= suspects.intersection("".join(_changed(layout, words))) | set(filter(str.isspace, suspects))
    return "".join(sorted(lacking))


def _changed(layout: Layout, texts: dict[str, str]) -> set[str]:
    """The keys of the texts that their tokens do not give back."""
    back = (layout.text_after((), ids).strip() for ids in layout.encode(list(texts.values())))
    return {key for (key, text), own in zip(texts.items(), back, strict=True) if own not in (text, text.lower())}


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
