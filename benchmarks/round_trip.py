"""How many of WebNLG's first validation references come back changed from each tokenizer's tokens.

python benchmarks/round_trip.py --data_dir DATA
"""

import argparse
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from common.tables import header, row
from transformers import AutoTokenizer

from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.rows import read_references
from pathmlm.text.layout import Layout

MODELS = ["google-bert/bert-base-cased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    file = parser.parse_args().data_dir / "webnlg/validation.jsonl"
    texts = [own.targets[0] for own in read_references(str(file), Columns())]
    header("Tokenizer", "Texts", "Changed", "In format version 1", "Tokens that differ from the tokenizer's own")
    for name in MODELS:
        layout = Layout(AutoTokenizer.from_pretrained(name), "pair", "prefix", 512)
        encoded = {one: one.codec.encode(texts, [()] * len(texts)) for one in (layout, replace(layout, version=1))}
        changed = [
            sum(one.codec.decode(ids, ()) != t for ids, t in zip(own, texts, strict=True))
            for one, own in encoded.items()
        ]
        matchers = (SequenceMatcher(None, *both, autojunk=False) for both in zip(*encoded.values(), strict=True))
        same = sum(block.size for matcher in matchers for block in matcher.get_matching_blocks())
        row(name, len(texts), *changed, f"{1 - same / sum(map(len, encoded[layout])):.1%}")
