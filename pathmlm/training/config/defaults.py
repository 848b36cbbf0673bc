"""The defaults that depend on the stage, and those that a run keeps as it began with them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pathmlm.errors import InputError
from pathmlm.training.config.train import TrainConfig, flatten

KEPT = (
    "model.dropout",
    "objective.min_rate",
    "optimizer.learning_rate",
    "optimizer.head_learning_rate",
    "path.order_head",
    "path.pairs",
    "path.steps",
    "preference.reward",
    "preference.steps",
)
"""Their defaults differ between stages or releases. A checkpoint holds those of its run."""
TEACHER_RATES = {"t5": 1e-3, "mt5": 1e-3, "gpt2": 3e-4}
"""By the model's type. T5's rate would ruin many other models."""


def new_run_defaults(given: Mapping[str, Any]) -> dict[str, object]:
    """What the measured recipes of a stage use. `given` holds the run's settings under dotted keys."""
    from pathmlm.model.io.checkpoint import model_type, stored_usage  # transformers takes seconds to import

    defaults = {key: value for key, value in flatten(asdict(TrainConfig())).items() if key in KEPT}
    if given["format_version"] == 1:  # which stored all settings but those that were null
        return defaults | {"model.dropout": None}
    if given["stage"] == "preference":
        defaults |= {
            "optimizer.learning_rate": 5e-5,
            "optimizer.head_learning_rate": 1e-3,
            "preference.reward": "rouge",
        }
        with suppress(InputError):  # a model that cannot be opened is refused later, with all other mistakes
            defaults["preference.steps"] = 1 if stored_usage(given["model.name"]).steps == 1 else 2
    elif given["stage"] == "path":
        takes_floor = given["objective.name"] == "uniform" and given["objective.weighting"] == "mean"
        defaults |= {"optimizer.learning_rate": 2e-4, "objective.min_rate": 0.25 * takes_floor, "path.steps": None}
    elif given["stage"] == "autoregressive":
        with suppress(InputError, KeyError):
            defaults["optimizer.learning_rate"] = TEACHER_RATES[model_type(given["model.name"])]
    return defaults


def stored_defaults(facts: Mapping[str, Any]) -> dict[str, object]:
    """The defaults of a run that has begun, from its checkpoint's `pathmlm` entry. Else its own settings stand in."""
    return {key: value for key, value in facts["settings"].items() if key in KEPT} | facts.get("defaults", {})
