"""Drawing from several data sets in given shares, in an order that can be entered at any place."""

import heapq
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import count, islice


def turns(weights: Sequence[float], start: int) -> Iterator[tuple[int, int]]:
    """From place `start` on, which data set gives the next item, and how many it has given before.

    Item k of a set with weight w is due at the time (k + ½) / w. So any stretch holds each set's share, to one item.
    """
    if len(weights) == 1:
        return ((0, item) for item in count(start))
    rates = [Fraction(weight) for weight in weights]
    time = max(0, start - len(rates)) / sum(rates)
    given = [math.ceil(time * rate - Fraction(1, 2)) for rate in rates]

    def due(part: int) -> Iterator[tuple[Fraction, int, int]]:
        return (((item + Fraction(1, 2)) / rates[part], part, item) for item in count(given[part]))

    merged = heapq.merge(*map(due, range(len(rates))))
    return ((part, item) for _, part, item in islice(merged, start - sum(given), None))
