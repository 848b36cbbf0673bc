"""Reading settings that were stored in version 1 of the config format."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import yaml

log = logging.getLogger(__name__)

RETIRED = ("path.noise", "path.spacing", "path.order_target", "path.order_weight")
ORDER_STAGE = ("steps", "sources", "reward")
"""The `order.*` settings that the preference stage has too."""
REPLACED = {
    ("path.teacher.choice", "rescore"): "stored",
    ("evaluation.scorer", "learned"): "path",
    ("evaluation.scorer", "elbo"): "left_to_right",
}


def migrated(settings: Mapping[str, Any], origin: object) -> dict[str, Any]:
    """Flat `settings` in today's keys and values. What would now train differently gets a warning, naming `origin`."""
    result = {key: value for key, value in settings.items() if key not in RETIRED and not key.startswith("order.")}
    if result.get("stage") == "order":
        log.warning(
            "%s: `stage: order` is now `stage: preference`, which trains a value head. Any order head stays as it is.",
            origin,
        )
        result |= {f"preference.{key}": settings[f"order.{key}"] for key in ORDER_STAGE if f"order.{key}" in settings}
        result |= {"stage": "preference"}
    if result.get("path.pairs") == "search":
        in_path_stage, weight = result.get("stage", "path") == "path", result.get("path.preference_weight", 0.5)
        if in_path_stage and (weight or result.get("path.order_head", True)):
            log.warning(
                "%s learnt an order from noisy pairs, which the path stage no longer does. The rest of its training "
                "goes on, and any order head stays as it is.",
                origin,
            )
        result["path.pairs"] = "random"
        if result.get("path.likelihood", "order") == "order":  # the preferences did not reach the tokens
            result |= {"path.pairs": None, "path.preference_weight": weight and 0.5}
        result |= {} if in_path_stage else {"path.order_head": False}
    if result.get("path.likelihood") == "order":
        result["path.likelihood"] = "masked"
    if str(choices := result.get("data.questions.choices")).startswith('["') and isinstance(choices, str):
        result["data.questions.choices"] = json.dumps(yaml.safe_load(choices), ensure_ascii=False)  # spaced as today
    for (key, retired), successor in REPLACED.items():
        if result.get(key) == retired:
            log.warning("%s: %s `%s` no longer exists. Using `%s`.", origin, key, retired, successor)
            result[key] = successor
    return result
