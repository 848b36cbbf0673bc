"""A task in which the order decides the outcome.

A target is a fixed word, a city, a day and the closing token. Oslo is the likeliest city and Sunday the likeliest day,
but they never go together. In two steps, confidence keeps the two sure tokens and then has to guess city and day at
once. A good order keeps one of those first.
"""

import pathmlm
from tests.tiny import write_rows

TARGETS = [
    *(f"expect oslo {day}" for day in ("monday", "tuesday", "friday")),
    *(f"expect {city} sunday" for city in ("rome", "paris", "cairo")),
]
SOURCES = [str(number) for number in range(5, 25)]
QUICK = "--data.global_batch_size", 24, "--checkpoint.every_steps", 999, "--trainer.val_check_interval", 999


def test_preferences_alone_teach_an_order_that_beats_confidence(runs, tmp_path):
    rows = [{"source": source, "references": TARGETS} for source in SOURCES[:10]]
    runs.data = runs.validation = write_rows(tmp_path / "task.jsonl", rows)
    runs.model = runs.train("base", *QUICK, "--trainer.max_steps", 200, "--optimizer.learning_rate", 0.005)
    model = runs.train(
        *("order", *QUICK, "--stage", "order", "--trainer.max_steps", 30, "--order.steps", 2, "--order.noise", 2),
        *("--order.reward", "exact_match", "--order.spacing", "[0,0]", "--order.support_weight", 0),
        *("--optimizer.head_learning_rate", 0.003),
    )

    def right(order):
        """On sources that training has not seen."""
        return sum(r.text in TARGETS for r in pathmlm.load(model).generate(SOURCES[10:], steps=2, order=order))

    assert right("confidence") <= 2 and right("learned") >= 9
    gain, most = (runs.metrics("order")[30, f"validation/{name}"] for name in ("reward_gain", "best_reward_gain"))
    assert gain > 0.9 * most > 0
