"""The models that the speed benchmarks time. Weights are random, since time does not depend on them: no network."""

import copy
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from pathmlm.model.io.folder import save_network
from pathmlm.model.network import Network
from pathmlm.model.runtime.linear import Int8Linear, PrepackedLinear
from pathmlm.model.runtime.optimize import replace_linears
from pathmlm.text.layout import Layout

SPECIAL = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}
VOCABULARY = 50265
ROBERTA_BASE = {"vocab_size": VOCABULARY, "max_position_embeddings": 514, "type_vocab_size": 1}
BART_BASE = {"d_model": 768} | {
    f"{part}_{name}": value
    for part in ("encoder", "decoder")
    for name, value in (("layers", 6), ("attention_heads", 12), ("ffn_dim", 3072))
}


def save_pair_model(folder: Path, config: transformers.PretrainedConfig) -> Path:
    """As if trained on pairs, with a tokenizer whose words are w5, w6, ..."""
    words = [*SPECIAL.values(), *(f"w{i}" for i in range(len(SPECIAL), config.vocab_size))]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
    network = Network(transformers.AutoModelForMaskedLM.from_config(config), Layout(tokenizer, "pair", "prefix", 512))
    network.add_head("length").bias.data[16] = 20
    save_network(network, folder)
    return folder


def as_text(ids: list[int]) -> str:
    return " ".join(f"w{i}" for i in ids)


def gpt2(**changes: int) -> torch.nn.Module:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**changes)).eval()


def bart(**changes: int) -> torch.nn.Module:
    return transformers.BartForConditionalGeneration(transformers.BartConfig(**BART_BASE | changes)).eval()


def packed(model: torch.nn.Module, int8: bool) -> torch.nn.Module:
    """A copy with pathmlm's linear layers."""
    model = copy.deepcopy(model)
    replace_linears(model, Int8Linear if int8 else PrepackedLinear)
    return model


@torch.no_grad()
def greedy(model: torch.nn.Module, ids: torch.Tensor, tokens: int, static: bool = False) -> list[list[int]]:
    """transformers' `generate`, with its cache. On a GPU a `static` cache makes it compile, with CUDA graphs."""
    options = {"cache_implementation": "static"} if static else {}
    options |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False, "num_beams": 1}
    return model.generate(ids, attention_mask=torch.ones_like(ids), pad_token_id=1, **options).tolist()


@torch.no_grad()
def plain_sampler(model: torch.nn.Module, source: torch.Tensor, tokens: int, steps: int) -> list[list[int]]:
    """Mask-Predict as it is usually written: everything is encoded at every step, with logits at every position."""
    mask = list(SPECIAL).index("mask_token")
    target, kept = source.new_full((len(source), tokens), mask), torch.zeros(len(source), tokens, device=source.device)
    for step in range(1, steps + 1):
        logp, best = model(torch.cat([source, target], dim=1)).logits[:, -tokens:].float().log_softmax(-1).max(-1)
        kept, target = logp.where(target == mask, kept), best.where(target == mask, target)
        target.scatter_(1, kept.topk(tokens * (steps - step) // steps, largest=False).indices, mask)
    return target.tolist()
