"""Four ways to score a continuation. Each takes a prober over the texts, and gives one `Score` per text."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import comb
from typing import TYPE_CHECKING, NamedTuple

from pathmlm.decoding.probing import Probe, Prober
from pathmlm.model.layout import Continuation
from pathmlm.randomness import rng_at

if TYPE_CHECKING:
    from pathmlm.decoding.settings import Scoring


class Score(NamedTuple):
    logp: float
    greedy: bool
    """Whether every token was the most probable one wherever it was read."""


def left_to_right(prober: Prober, texts: Sequence[Continuation], settings: "Scoring") -> list[Score]:
    """The chain rule: each token given those before it, with the rest masked."""
    probes = [Probe(row, range(i, text.scored), [i]) for row, text in enumerate(texts) for i in range(text.scored)]
    return _summed(prober, len(texts), probes, [1.0] * len(probes))


def span(prober: Prober, texts: Sequence[Continuation], settings: "Scoring") -> list[Score]:
    """Each token given all the others, except the next few (Samuel 2024)."""
    probes = [
        Probe(row, range(i, min(i + settings.span, text.scored)), [i])
        for row, text in enumerate(texts)
        for i in range(text.scored)
    ]
    return _summed(prober, len(texts), probes, [1.0] * len(probes))


def elbo(prober: Prober, texts: Sequence[Continuation], settings: "Scoring") -> list[Score]:
    """The mean log-likelihood over all orders, exact or estimated (LLaDA; Nie et al. 2025)."""
    probes, weights = [], []
    for row, text in enumerate(texts):
        n = text.scored
        if 2**n - 1 <= settings.draws:
            sets = [list(masked) for m in range(1, n + 1) for masked in combinations(range(n), m)]
            weights += [1 / (len(masked) * comb(n, len(masked))) for masked in sets]
        else:
            # Options of one length share their maskings, and the sizes are spread evenly: both lower the variance.
            rng = rng_at("elbo", settings.seed, text.source, n)
            offset = rng.random()
            sizes = [int((draw + offset) / settings.draws * n) + 1 for draw in range(settings.draws)]
            sets = [rng.permutation(n)[:m].tolist() for m in sizes]
            weights += [n / (m * settings.draws) for m in sizes]
        probes += [Probe(row, masked, masked) for masked in sets]
    return _summed(prober, len(texts), probes, weights)


def path(prober: Prober, texts: Sequence[Continuation], settings: "Scoring") -> list[Score]:
    """Reveal one token per step, along the best `orders` orders (Xiao et al.). Optimistic, not a likelihood."""
    beams = [{tuple(range(text.scored)): Score(0.0, True)} for text in texts]  # by the positions still masked
    while probes := [Probe(row, masked, masked) for row, beam in enumerate(beams) for masked in beam if masked]:
        grown: dict[int, dict[tuple[int, ...], Score]] = {}
        for probe, reading in zip(probes, prober(probes), strict=True):
            so_far, options = beams[probe.target][tuple(probe.read)], grown.setdefault(probe.target, {})
            for position, logp, top in zip(probe.read, *reading, strict=True):
                rest = tuple(other for other in probe.read if other != position)
                score = Score(so_far.logp + logp, so_far.greedy and top)
                options[rest] = max(score, options.get(rest, score))
        for row, options in grown.items():
            beams[row] = dict(sorted(options.items(), key=lambda option: -option[1].logp)[: settings.orders])
    return [beam[()] for beam in beams]


def _summed(prober: Prober, count: int, probes: list[Probe], weights: list[float]) -> list[Score]:
    scores = [Score(0.0, True)] * count
    for probe, weight, reading in zip(probes, weights, prober(probes), strict=True):
        so_far = scores[probe.target]
        scores[probe.target] = Score(so_far.logp + weight * sum(reading.logp), so_far.greedy and all(reading.top))
    return scores


SCORERS: dict[str, Callable[[Prober, Sequence[Continuation], "Scoring"], list[Score]]] = {
    "left_to_right": left_to_right,
    "path": path,
    "span": span,
    "elbo": elbo,
}
