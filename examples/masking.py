"""A masking: one span of any length.

python examples/masking.py distilbert/distilroberta-base
"""

import sys

import numpy as np

import pathmlm


def one_span(tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    start, stop = sorted(rng.choice(len(tokens) + 1, size=2, replace=False))
    return np.isin(np.arange(len(tokens)), range(start, stop))


if __name__ == "__main__":
    config = {
        "run_dir": "runs/one-span",
        "model": {"name": sys.argv[1]},
        "data": {"train": "pathmlm:weather_train.jsonl", "holdout": 8, "global_batch_size": 4},
        "objective": {"name": one_span},
        "trainer": {"max_steps": 4},
    }
    print(pathmlm.train(config).generate("Oslo, Monday, rain, 12")[0].text)
