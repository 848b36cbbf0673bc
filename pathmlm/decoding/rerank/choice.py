"""Rerankers, by the settings `choice` and `judge`."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from pathmlm import plugins
from pathmlm.data.schema.prompts import Source, text_of
from pathmlm.decoding.config import CHOICE_NAMES, Decoding
from pathmlm.decoding.rerank.judge import judge_for, judged
from pathmlm.decoding.similarity import bleu
from pathmlm.model.network import Network
from pathmlm.plugins import Candidate

Reranker = Callable[[Sequence[Source], Sequence[Sequence[Candidate]]], list[tuple[list[float], int]]]
"""From each input's source and candidates to the candidates' scores, and the passes that those took."""


def reranker_for(network: Network, settings: Decoding) -> Reranker | None:
    """The reranker that the settings name, or None where the search's own scores decide."""
    if settings.judge:
        return partial(judged, judge_for(network, settings.judge))
    if settings.choice == "stored":
        return None
    choice = consensus if settings.choice == "consensus" else settings.choice
    return partial(_each_input, plugins.find("choice", choice, CHOICE_NAMES))


def consensus(source: str, candidates: Sequence[Candidate]) -> list[float]:
    """Each candidate's mean sentence BLEU against the others (minimum Bayes risk)."""
    texts = [candidate.text for candidate in candidates]
    return [
        fmean(bleu(text, [other]) for other in texts[:i] + texts[i + 1 :] or [text]) for i, text in enumerate(texts)
    ]


def _each_input(
    choice: plugins.Plugin, sources: Sequence[Source], pools: Sequence[Sequence[Candidate]]
) -> list[tuple[list[float], int]]:
    def scores(source: Source, pool: Sequence[Candidate]) -> list[float]:
        wanted = f"finite numbers of shape [{len(pool)}], one for each candidate"
        return choice.array((len(pool),), wanted, text_of(source), pool).tolist()

    return [(scores(*one), 0) for one in zip(sources, pools, strict=True)]
