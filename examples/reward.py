"""A reward: the share of the source's facts that a text repeats.

python examples/reward.py runs/weather
"""

import sys
from collections.abc import Sequence

import pathmlm


def facts_kept(text: str, references: Sequence[str], source: str) -> float:
    facts = source.lower().split(", ")
    return sum(fact in text.lower() for fact in facts) / len(facts)


if __name__ == "__main__":
    config = {
        "run_dir": "runs/facts-kept",
        "model": {"name": sys.argv[1]},
        "data": {"train": "pathmlm:weather_train.jsonl", "global_batch_size": 4},
        "stage": "preference",
        "preference": {"reward": facts_kept, "sources": 16},
        "trainer": {"max_steps": 4},
    }
    print(pathmlm.train(config).generate("Oslo, Monday, rain, 12")[0].text)
