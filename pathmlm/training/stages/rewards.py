"""Rewards rank paths: a function of a text, its references and its source, where higher is better."""

from collections.abc import Sequence
from inspect import signature

from pathmlm import plugins
from pathmlm.decoding.similarity import Similarity, bleu, chrf, usual_tokenizer
from pathmlm.evaluation.metrics import rouge_scores
from pathmlm.text.languages import spaced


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


def find_reward(name: str, setting: str = "path.reward") -> plugins.Reward:
    """A reward from the table, or a user's, which is tried once."""
    if name in REWARDS:
        return lambda text, references, source: REWARDS[name](text, references)
    plugin = plugins.find(setting, name, REWARDS)
    parameters = list(signature(plugin.function).parameters.values())[2:3]
    sees_source = any(
        one.name == "source" or one.default is one.empty for one in parameters if one.kind < one.VAR_POSITIONAL
    )

    def checked(text: str, references: Sequence[str], source: str) -> float:
        return plugin.number(text, list(references), *[source] * sees_source)

    checked("a text", ["a text"], "a source")
    return checked
