"""Rewards rank paths: a function of a text and its references, where higher is better."""

import math
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from numbers import Real

from pathmlm.data.languages import spaced
from pathmlm.decoding.similarity import Similarity, bleu, chrf, usual_tokenizer
from pathmlm.errors import InputError, first_line, unknown
from pathmlm.evaluation.metrics import rouge_scores


def exact_match(text: str, references: Sequence[str]) -> float:
    """The share of places at which the text has the word of its closest reference."""
    if usual_tokenizer(references) != "13a":  # no spaces between words: each character has a place
        text, references = spaced(text), [spaced(reference) for reference in references]
    words = text.split()
    return max(
        sum(a == b for a, b in zip(words, other, strict=False)) / max(len(words), len(other), 1)
        for other in map(str.split, references)
    )


def rouge(text: str, references: Sequence[str]) -> float:
    """ROUGE-L."""
    return float(rouge_scores([text], [references], "rougeL")[0]) / 100


REWARDS: dict[str, Similarity] = {"bleu": bleu, "chrf": chrf, "exact_match": exact_match, "rouge": rouge}


def find_reward(name: str, setting: str = "path.reward") -> Similarity:
    """A reward from the table, or a user's `module.function`, which is tried once."""
    if name in REWARDS:
        return REWARDS[name]
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if not module:
        raise InputError(f"{unknown(setting, name, REWARDS)} Or name your own as module.function.")
    if (here := os.path.abspath("")) not in sys.path:  # noqa: PTH100
        sys.path.append(here)
    try:
        function = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {setting} {name}: {first_line(error)}. Put it on PYTHONPATH.") from error

    def checked(text: str, references: Sequence[str]) -> float:
        try:
            value = function(text, list(references))
        except Exception as error:
            raise InputError(f"{setting} {name}(text, references) failed on {text!r}: {error!r}") from error
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{setting} {name} gave {value!r} for {text!r}. It must return a finite number.")
        return float(value)

    checked("a text", ["a text"])
    return checked
