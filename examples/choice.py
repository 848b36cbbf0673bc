"""A final choice: the candidate that repeats most of its source, and among those the likeliest.

python examples/choice.py runs/weather
"""

import sys
from collections.abc import Sequence

import pathmlm
from pathmlm.plugins import Candidate


def most_facts(source: str, candidates: Sequence[Candidate]) -> list[float]:
    facts = source.lower().split(", ")
    return [sum(fact in one.text.lower() for fact in facts) + one.score / 100 for one in candidates]


if __name__ == "__main__":
    lm = pathmlm.load(sys.argv[1])
    print(lm.generate("Oslo, Monday, rain, 12", steps=2, lengths=4, choice=most_facts)[0].text)
