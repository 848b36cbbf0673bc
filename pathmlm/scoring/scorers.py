"""The ways to score a continuation. Each takes a prober over the texts, and gives one `Score` per text."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import comb
from typing import TYPE_CHECKING, NamedTuple

import torch

from pathmlm.decoding.probing import Probe, Prober
from pathmlm.errors import InputError
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.heads import Filled
from pathmlm.model.layout import Continuation
from pathmlm.model.network import read_gold
from pathmlm.randomness import rng_at

if TYPE_CHECKING:
    from pathmlm.scoring.settings import Scoring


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


def learned(prober: Prober, texts: Sequence[Continuation], settings: "Scoring") -> list[Score]:
    """As `path` with one order, but the order head, shown the true tokens, picks the next to reveal."""
    network, batch = prober.network, prober.texts
    if "order" not in network.heads:
        raise InputError("this model has no order head. Train one with `stage: path`, or choose another scorer.")
    masked = batch.target.positions < batch.owner.new_tensor([text.scored for text in texts])[:, None]
    logp, top = torch.zeros(masked.shape, device=network.device), torch.ones_like(masked)
    while len(rows := masked.any(-1).nonzero()[:, 0]):
        gold, where = Tokens(batch.target.ids[rows], batch.target.lengths[rows]), masked[rows]
        state = Tokens(gold.ids.masked_fill(where, network.layout.mask_id), gold.lengths)
        asked = Batch(batch.source, state, batch.owner[rows])
        output = network(asked, where, read_gold(gold.ids), cache=prober.cache, hidden=True)
        logp[rows], top[rows] = output.read["logp"].where(where, logp[rows]), output.read["top"].where(where, top[rows])
        priority = network(Filled(gold.laid_out(output.hidden), gold, logp[rows], where)).priority
        masked[rows, priority.masked_fill(~where, -torch.inf).argmax(-1)] = False
    return list(map(Score, logp.sum(-1).tolist(), top.all(-1).tolist()))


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
    "learned": learned,
}
