"""Picking the final text. Each way gives, for every input, a worth per candidate and the passes it spent."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np

from pathmlm import plugins
from pathmlm.decoding.likelihood import GoldTexts, Maskings
from pathmlm.decoding.search.trace import Candidate
from pathmlm.decoding.similarity import bleu
from pathmlm.model.network import Network
from pathmlm.model.packed.packing import Sources
from pathmlm.model.runtime.transfer import download

RESCORING_PASSES = 3

Verdicts = list[tuple[list[float], int]]
Choice = Callable[[Network, Sources, np.ndarray, list[list[Candidate]]], Verdicts]
"""It is given the batch's sources, each input's row among them, and each input's candidates."""


def stored(network: Network, sources: Sources, owners: np.ndarray, pools: list[list[Candidate]]) -> Verdicts:
    """The mean of the log-probabilities that the search stored."""
    return [([candidate.score for candidate in pool], 0) for pool in pools]


def rescore(network: Network, sources: Sources, owners: np.ndarray, pools: list[list[Candidate]]) -> Verdicts:
    """The mean log-probability in the finished text, with every third token masked in turn."""
    distinct = [{candidate.tokens: candidate.free for candidate in pool} for pool in pools]
    free = {(row, tokens): own for row, pool in enumerate(distinct) if len(pool) > 1 for tokens, own in pool.items()}
    means, passes = {}, np.zeros(len(pools), np.int64)
    if free:
        rows = np.array([row for row, _ in free])
        texts = GoldTexts.of(network, sources, owners[rows], [tokens for _, tokens in free])
        masked = np.zeros((len(free), RESCORING_PASSES, texts.tokens.shape[1]), bool)
        for own, positions in zip(masked, free.values(), strict=True):
            own[np.arange(len(positions)) % RESCORING_PASSES, positions] = True
        used = masked.any(-1)
        index = np.nonzero(used)[0]
        sums = download(texts.totals(Maskings(index, masked[used], masked[used]))[0])[0]
        means = dict(zip(free, (sums / masked.sum((1, 2))).tolist(), strict=True))
        passes = np.bincount(rows[index], minlength=len(pools))
    return [([means.get((row, c.tokens), 0.0) for c in pool], int(passes[row])) for row, pool in enumerate(pools)]


def consensus(network: Network, sources: Sources, owners: np.ndarray, pools: list[list[Candidate]]) -> Verdicts:
    """The mean sentence BLEU against each of the other candidates (minimum Bayes risk)."""

    def agreement(texts: list[str]) -> list[float]:
        others = [texts[:i] + texts[i + 1 :] or [text] for i, text in enumerate(texts)]
        return [fmean(bleu(text, [other]) for other in rest) for text, rest in zip(texts, others, strict=True)]

    return [(agreement([network.layout.decode(candidate.tokens) for candidate in pool]), 0) for pool in pools]


CHOICES: dict[str, Choice] = {"stored": stored, "rescore": rescore, "consensus": consensus}


def choice_named(name: str) -> Choice:
    """A built-in one, or a user's."""
    return CHOICES.get(name) or partial(_plugged_in, plugins.find("choice", name, CHOICES))


def _plugged_in(
    plugin: plugins.Plugin, network: Network, sources: Sources, owners: np.ndarray, pools: list[list[Candidate]]
) -> Verdicts:
    layout, verdicts = network.layout, []
    for owner, pool in zip(owners, pools, strict=True):
        source = tuple(sources.ids[owner, : sources.lengths[owner]].tolist())
        candidates = [plugins.Candidate(layout.decode(one.tokens, source), one.score) for one in pool]
        wanted = f"finite numbers of shape [{len(pool)}], one for each candidate"
        verdicts.append((plugin.array((len(pool),), wanted, layout.source_text(source), candidates).tolist(), 0))
    return verdicts
