"""A validation metric: the share of the texts that hold the first fact of their source.

python examples/metric.py distilbert/distilroberta-base
"""

import sys
from collections.abc import Sequence

import pathmlm


def names_the_city(texts: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str]) -> float:
    return sum(source.split(",")[0] in text for text, source in zip(texts, sources, strict=True)) / len(texts)


if __name__ == "__main__":
    config = {
        "run_dir": "runs/city",
        "model": {"name": sys.argv[1]},
        "data": {"train": "pathmlm:weather_train.jsonl", "holdout": 8, "global_batch_size": 4},
        "evaluation": {"sources": 8, "metrics": [names_the_city]},
        "checkpoint": {"best": "names_the_city"},
        "trainer": {"max_steps": 4},
    }
    print(pathmlm.train(config).generate("Oslo, Monday, rain, 12")[0].text)
