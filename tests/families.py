"""A tiny tokenizer of each family, with all printable ASCII and a few other characters."""

import string
from functools import cache

from transformers import BertTokenizer, XLMRobertaTokenizer

from pathmlm.text.layout import Layout
from tests.tiny import tokenizer_for

CHARACTERS = string.ascii_letters + string.digits + string.punctuation + "é€“”图书馆周一闭。です"
WORDS = ["rain", "in", "Oslo", "oslo", "drive", "opens", "at", "30"]
FAMILIES = ["wordpiece", "uncased", "byte-level", "sentencepiece"]


@cache
def tokenizer_of(family):
    if family == "byte-level":
        return tokenizer_for(True)
    if family == "sentencepiece":  # as in the real ones, the special tokens are the likeliest pieces
        pieces = [(piece, -9.0) for piece in "▁" + CHARACTERS] + [(f"▁{word}", -5.0) for word in WORDS]
        special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
        return XLMRobertaTokenizer(vocab=special + pieces)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##ing", *CHARACTERS]
    tokens += [f"##{character}" for character in CHARACTERS]
    return BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}, do_lower_case=family == "uncased")


def layout_of(family, kind="pair", **options):
    return Layout(tokenizer_of(family), kind, "full", 512, **options)
