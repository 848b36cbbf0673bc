"""An order: keep the confident tokens, but mask again any that repeats its left neighbour.

python examples/order.py runs/weather
"""

import sys

from torch import Tensor

import pathmlm
from pathmlm.plugins import State


def no_stutter(state: State) -> Tensor:
    repeats = state.tokens == state.tokens.roll(1, dims=1)
    return state.logp - 10 * repeats


if __name__ == "__main__":
    lm = pathmlm.load(sys.argv[1])
    print(lm.generate("Oslo, Monday, rain, 12", steps=3, order=no_stutter)[0].text)
