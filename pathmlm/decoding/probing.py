"""Reading the probabilities of known tokens under many maskings of the same texts."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from pathmlm.model.attention import SourceCache
from pathmlm.model.batch import Batch, Tokens, pad
from pathmlm.model.network import Network, read_gold

TOKENS_AT_ONCE = 4096


class Probe(NamedTuple):
    """One pass: mask these positions of a target, and read those."""

    target: int
    masked: Collection[int]
    read: Sequence[int]


class Reading(NamedTuple):
    """One value for each position read."""

    logp: list[float]
    top: list[bool]


class Prober:
    """Runs probes of the targets in `texts`. With prefix attention, all of them share `cache`."""

    def __init__(self, network: Network, texts: Batch, cache: SourceCache | None) -> None:
        self.network, self.texts, self.cache = network, texts, cache

    @torch.no_grad()
    def __call__(self, probes: Sequence[Probe]) -> list[Reading]:
        texts = self.texts
        # Even a cached source's keys are laid out once per row, so they count a little.
        source_cost = texts.source.ids.shape[1] // (8 if self.cache else 1)
        size = max(1, TOKENS_AT_ONCE // (texts.target.ids.shape[1] + source_cost))
        return [reading for at in range(0, len(probes), size) for reading in self._run(probes[at : at + size])]

    def _run(self, probes: Sequence[Probe]) -> list[Reading]:
        texts, device = self.texts, self.network.device
        rows = torch.tensor([probe.target for probe in probes], device=device)
        lengths = texts.target.lengths[rows]
        gold = texts.target.ids[rows, : int(lengths.max())]
        positions = range(gold.shape[1])
        masked = pad([[i in probe.masked for i in positions] for probe in probes], torch.bool).to(device)
        where = pad([[i in probe.read for i in positions] for probe in probes], torch.bool).to(device)
        target = Tokens(gold.masked_fill(masked, self.network.layout.mask_id), lengths)
        read = self.network(
            Batch(texts.source, target, texts.owner[rows]), where, read_gold(gold), cache=self.cache
        ).read
        return [
            Reading([logp[i] for i in probe.read], [top[i] for i in probe.read])
            for probe, logp, top in zip(probes, read["logp"].tolist(), read["top"].tolist(), strict=True)
        ]
