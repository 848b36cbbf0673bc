"""Tiny random models, and slow, plain ways to run them that share no code with the package."""

import copy
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    BertTokenizer,
    RobertaTokenizer,
    T5Config,
    T5ForConditionalGeneration,
)

from pathmlm.model.io.folder import load_network

ROOT = Path(__file__).parent.parent
ROWS = [json.loads(line) for line in (ROOT / "data/weather_train.jsonl").read_text().splitlines()]
SOURCES = ["Oslo, Monday, rain, 12", "Paris", "Rome, Sunday, sun, 30 degrees in Rome on Sunday", "Delhi, Friday"]
PREFIX_ARCHITECTURES = ["bert", "roberta", "xlm-roberta", "camembert", "distilbert", "electra", "albert", "modernbert"]
BYTE_LEVEL = ("roberta", "xlm-roberta", "camembert", "modernbert")


@cache
def tokenizer_for(byte_level):
    texts = [text for row in ROWS for text in (row["source"], *row["references"])]
    if byte_level:
        trained = ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        trained.train_from_iterator(
            [*texts, *(" " + t for t in texts)], 500, special_tokens=specials, show_progress=False
        )
        model = json.loads(trained.to_str())["model"]
        return RobertaTokenizer(vocab=model["vocab"], merges=[tuple(merge) for merge in model["merges"]])
    words = {word for text in texts for word in text.lower().replace(",", " ").replace(".", " ").split()}
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    pieces = sorted(words | set(letters + ",.:?[]") | {f"##{letter}" for letter in letters})
    return BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])})


def save_tiny(folder, architecture, dropout=0.1, spread=0.3, **overrides):
    """A wide initial spread makes predictions depend strongly on context, so that a wrong mask shows."""
    tokenizer = tokenizer_for(architecture in BYTE_LEVEL)
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "max_position_embeddings": 64,
        "initializer_range": spread,
        "hidden_dropout_prob": dropout,
        "attention_probs_dropout_prob": dropout,
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.cls_token_id,
        "eos_token_id": tokenizer.sep_token_id,
    }
    settings |= {
        "albert": {"embedding_size": 16},
        "electra": {"embedding_size": 16},
        "longformer": {"attention_window": 8},
        "distilbert": {"hidden_dim": 48},
        "modernbert": {"local_attention": 6, "cls_token_id": 0, "sep_token_id": 2},
    }.get(architecture, {})
    torch.manual_seed(0)
    AutoModelForMaskedLM.from_config(AutoConfig.for_model(architecture, **settings | overrides)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def as_pair_model(folder, attention="prefix"):
    """The network in `folder` as if trained on pairs, with a random length head that prefers 4 to 11 tokens."""
    network = load_network(folder)
    network.layout = replace(network.layout, kind="pair", attention=attention)
    head = network.add_head("length")
    with torch.no_grad():
        head.weight.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
        head.bias.fill_(-50)[4:12] = 0
    return network


def as_suffix_model(folder):
    """The network in `folder` as if trained with `prefix_suffix`."""
    network = load_network(folder)
    network.layout = replace(network.layout, kind="suffix", attention="prefix")
    return network


class Plain:
    """One unpadded sequence at a time through transformers' own eager attention and forward."""

    def __init__(self, network):
        self.model = copy.deepcopy(network.backbone).eval()
        self.model.set_attn_implementation("eager")
        self.prefix = network.layout.attention == "prefix"

    @torch.no_grad()
    def logp(self, source, target):
        """[len(target), vocabulary]"""
        ids, mask = torch.tensor([[*source, *target]]), None
        if self.prefix:
            mask = torch.zeros(1, 1, ids.shape[1], ids.shape[1])
            mask[..., : len(source), len(source) :] = -1e30
            if self.model.config.model_type == "modernbert":
                at = torch.arange(ids.shape[1])
                far = (at[:, None] - at).abs() > self.model.config.local_attention // 2
                mask = {"full_attention": mask, "sliding_attention": mask.masked_fill(far, -1e30)}
        return self.model(input_ids=ids, attention_mask=mask).logits[0, len(source) :].log_softmax(-1)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def with_order_head(network):
    """A random order head that matters."""
    torch.manual_seed(0)
    head = network.add_head("order")
    head.residual.weight.data.normal_(0, 0.05)
    head.spacing.data.copy_(torch.tensor([1.5, 0.5]))
    return network


def assert_same_results(found, expected, tolerance=1e-4):
    assert [(r.text, r.path, r.passes) for r in found] == [(r.text, r.path, r.passes) for r in expected]
    assert [r.score for r in found] == pytest.approx([r.score for r in expected], abs=tolerance)


def with_crf_head(network):
    """A random CRF head that matters."""
    torch.manual_seed(0)
    for weight in network.add_head("crf").parameters():
        weight.data.normal_(0, 0.2)
    return network


def targets_of(layout, texts):
    """Each text's tokens as a target, where they do not depend on a source."""
    return layout.codec.encode(texts, [()] * len(texts))


def text_in(layout, tokens, source=()):
    return layout.codec.decode(tokens, source)


def as_copying_model(folder, attention="prefix"):
    """A pair model with a random span head, which copies about as often as it writes a token."""
    network = as_pair_model(folder, attention)
    network.layout = replace(network.layout, codec_name="spans", trained=True)
    torch.manual_seed(0)
    for weight in network.add_head("spans").parameters():
        weight.data.normal_(0, 0.05)
    network.heads["spans"].edges.bias.data[0] = 0.7
    return network


def with_recurrent_head(network):
    """A random recurrent head that matters."""
    torch.manual_seed(0)
    for weight in network.add_head("recurrent").parameters():
        weight.data.normal_(0, 0.05)
    return network


def with_value_head(network):
    """A random value head that matters."""
    torch.manual_seed(0)
    for weight in network.add_head("value").parameters():
        weight.data.normal_(0, 0.05)
    return network


def save_tiny_t5(folder):
    tokenizer = tokenizer_for(True)
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1}
    model = T5ForConditionalGeneration(T5Config(vocab_size=len(tokenizer), **sizes))
    model.shared.weight.data[:5] = 0  # so that it writes something
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return str(folder)
