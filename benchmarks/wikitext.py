"""Whether training on plain text, and then its paths, helps a model to continue texts.

python benchmarks/wikitext.py --data_dir DATA [--models UNTOUCHED TRAINED PATH_OPTIMISED]
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
from tables import header, row

import pathmlm
from pathmlm.data.readers.shards import read_records

MODELS = "distilbert/distilroberta-base", "runs/wikitext/model", "runs/wikitext-path/model"
CONTEXT_WORDS, CONTINUATION_WORDS = 24, 8


def losses(models: list[str], file: Path, rows: int) -> None:
    paragraphs = (record.cells["text"].split() for record in read_records(str(file)))
    texts = list(islice((words for words in paragraphs if len(words) >= CONTEXT_WORDS + CONTINUATION_WORDS), rows))
    pairs = [(" ".join(t[:CONTEXT_WORDS]), " " + " ".join(t[CONTEXT_WORDS:][:CONTINUATION_WORDS])) for t in texts]
    found = {}
    header("Model", "Nats per word of a continuation", "Against the first row")
    for model in models:
        lm = pathmlm.load(model)
        found[model] = -np.array([lm.score(*pair, scorer="left_to_right")[0] for pair in pairs]) / CONTINUATION_WORDS
        own, change = found[model], found[model] - found[models[0]]
        row(
            model, *(f"{values.mean():.2f} ± {values.std(ddof=1) / len(values) ** 0.5:.2f}" for values in (own, change))
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--models", nargs=3, default=MODELS)
    parser.add_argument("--rows", type=int, default=200)
    options = parser.parse_args()
    losses(options.models, options.data_dir / "wikitext2/test.jsonl", options.rows)
