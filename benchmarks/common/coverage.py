"""A judge that needs no training, for a value head to beat."""

from collections.abc import Sequence

from pathmlm.plugins import Candidate
from pathmlm.text.languages import words


def source_words(source: str, candidates: Sequence[Candidate]) -> list[float]:
    """How many of the source's different words each text holds. Among equals, the likeliest text wins."""
    return [len(set(words(source)) & set(words(one.text))) for one in candidates]
