"""Picking the final text. Each way gives, for every source, a worth per candidate and the passes it spent."""

from collections.abc import Callable
from statistics import fmean

import torch

from pathmlm.decoding.candidates import Candidate
from pathmlm.decoding.probing import Probe, Prober
from pathmlm.decoding.similarity import bleu
from pathmlm.model.attention import SourceCache
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.network import Network

RESCORING_PASSES = 3

Verdicts = list[tuple[list[float], int]]
Choice = Callable[[Network, Tokens, SourceCache | None, list[list[Candidate]]], Verdicts]


def stored(network: Network, source: Tokens, cache: SourceCache | None, pools: list[list[Candidate]]) -> Verdicts:
    """The mean of the log-probabilities that the search stored."""
    return [([candidate.score for candidate in pool], 0) for pool in pools]


def rescore(network: Network, source: Tokens, cache: SourceCache | None, pools: list[list[Candidate]]) -> Verdicts:
    """The mean log-probability in the finished text, with every third token masked in turn."""
    distinct = [{candidate.tokens: candidate.free for candidate in pool} for pool in pools]
    texts = [(row, *text) for row, pool in enumerate(distinct) if len(pool) > 1 for text in pool.items()]
    logps: dict[tuple[int, tuple[int, ...]], list[float]] = {}
    passes = [0] * len(pools)
    if texts:
        probes = [
            Probe(index, part, part)
            for index, (_, _, free) in enumerate(texts)
            for offset in range(RESCORING_PASSES)
            if (part := free[offset::RESCORING_PASSES])
        ]
        owner = torch.tensor([row for row, _, _ in texts], device=network.device)
        batch = Batch(source, Tokens.of([tokens for _, tokens, _ in texts], network.device), owner)
        for probe, reading in zip(probes, Prober(network, batch, cache)(probes), strict=True):
            row, tokens, _ = texts[probe.target]
            logps.setdefault((row, tokens), []).extend(reading.logp)
            passes[row] += 1
    return [([fmean(logps.get((row, c.tokens), [0])) for c in pool], passes[row]) for row, pool in enumerate(pools)]


def consensus(network: Network, source: Tokens, cache: SourceCache | None, pools: list[list[Candidate]]) -> Verdicts:
    """The mean sentence BLEU against each of the other candidates (minimum Bayes risk)."""

    def agreement(texts: list[str]) -> list[float]:
        others = [texts[:i] + texts[i + 1 :] or [text] for i, text in enumerate(texts)]
        return [fmean(bleu(text, [other]) for other in rest) for text, rest in zip(texts, others, strict=True)]

    return [(agreement([network.layout.decode(candidate.tokens) for candidate in pool]), 0) for pool in pools]


CHOICES: dict[str, Choice] = {"stored": stored, "rescore": rescore, "consensus": consensus}
