"""The models that the speed benchmarks time. But for `served`, their weights are random and need no network."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from pathmlm.model.io.folder import save_network
from pathmlm.model.network import Network
from pathmlm.model.packed.skipping import half_of, layers_to_skip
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


def save_pair_model(folder: Path, config: transformers.PretrainedConfig, copies: bool = False) -> Path:
    """As if trained on pairs, with a tokenizer whose words are w5, w6, ... One that `copies` is shaped as `fit`'s."""
    words = [*SPECIAL.values(), *(f"w{i}" for i in range(len(SPECIAL), config.vocab_size))]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
    network = Network(transformers.AutoModelForMaskedLM.from_config(config), Layout(tokenizer, "pair", "prefix", 512))
    network.add_head("length").bias.data[16] = 20
    if copies:
        skipped = layers_to_skip(config.num_hidden_layers, half_of(config.num_hidden_layers))
        shortlist = [*range(len(words[:1500]))]
        network.layout = replace(network.layout, codec_name="spans", shortlist=shortlist, skipped_layers=skipped)
        for head in ("spans", "recurrent", "value"):
            network.add_head(head)
    save_network(network, folder)
    return folder


def as_text(ids: list[int]) -> str:
    return " ".join(f"w{i}" for i in ids)


def gpt2(**changes: int) -> torch.nn.Module:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**changes)).eval()


def bart(**changes: int) -> torch.nn.Module:
    return transformers.BartForConditionalGeneration(transformers.BartConfig(**BART_BASE | changes)).eval()


def served(folder: str, threads: int) -> Callable[[list[str]], list[str]]:
    """A trained T5 under CTranslate2 in int8, greedy."""
    import ctranslate2  # the GPU benchmark does without it

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with tempfile.TemporaryDirectory() as converted:
        ctranslate2.converters.TransformersConverter(folder).convert(converted, quantization="int8", force=True)
        translator = ctranslate2.Translator(converted, compute_type="int8", intra_threads=threads)

    def write(sources: list[str]) -> list[str]:
        tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(sources)["input_ids"]]
        results = translator.translate_batch(tokens, beam_size=1)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    return write


def t5(**changes: int) -> torch.nn.Module:
    """t5-small."""
    return transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **changes)).eval()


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
