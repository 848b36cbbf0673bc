"""A scorer: the chain rule, from the last token to the first.

python examples/scorer.py distilbert/distilroberta-base
"""

import sys

import torch

import pathmlm
from pathmlm.plugins import ScoredText


def right_to_left(text: ScoredText) -> torch.Tensor:
    count = len(text.tokens)
    masked = torch.ones(count, count, dtype=torch.bool).tril()  # pass i masks token i and all before it
    return text.logp(masked).diagonal().sum()


if __name__ == "__main__":
    lm = pathmlm.load(sys.argv[1])
    print(lm.choose("What falls from clouds?", ["cold rain", "warm sand"], scorer=right_to_left))
