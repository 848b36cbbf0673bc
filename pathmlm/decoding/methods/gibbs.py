"""Sampling by resampling tokens in place (Wang and Cho 2019)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.results import Generation
from pathmlm.decoding.sampling import AllowedTokens, sample
from pathmlm.model.network import Network
from pathmlm.model.packed.packing import pad
from pathmlm.model.projection import Prediction
from pathmlm.model.runtime.transfer import download, to_device, upload
from pathmlm.randomness import rng_at
from pathmlm.text.tokenizer import Ids

LENGTH, TOP_K = 40, 100  # as published; the second applies after the burn-in


class Gibbs(DecodingMethod):
    @property
    def target(self) -> Ids:
        return self.layout.blank(self.settings.length or LENGTH)

    @torch.no_grad()
    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        settings, chains, top_k = self.settings, Chains(self.network, self.settings, jobs), self.settings.top_k or TOP_K
        for iteration in range(settings.iterations):
            burns_in = iteration < settings.iterations // 2
            chains.resample(chains.sites(iteration), None if burns_in else top_k, hide=settings.sites != "parallel")
        while chains.unvisited.any():  # the masks that a short chain never came to, from left to right
            chains.resample(chains.unvisited & (chains.unvisited.cumsum(-1) == 1), top_k, hide=True)
        tokens, scores = download(chains.tokens, chains.logp.sum(-1) / chains.length)
        texts = (self.layout.codec.decode(ids, job.source) for job, ids in zip(jobs, tokens.tolist(), strict=True))
        return [Generation(*found, ()) for found in zip(texts, scores.tolist(), chains.passes.tolist(), strict=True)]


class Chains:
    """One chain for each job, all of one length. The host picks the sites, so it need not wait for the tokens."""

    def __init__(self, network: Network, settings: Decoding, jobs: Sequence[Job]) -> None:
        self.network, self.settings, self.rngs = network, settings, [rng_at(job.seed) for job in jobs]
        targets = pad([job.target or () for job in jobs])
        self.sources, index = network.sources([job.source for job in jobs])
        if self.sources.prefix:
            self.sources.cache = network(to_device(self.sources.pack_alone(), network.device), record_cache=True).cache
        batch = self.sources.pack(index, np.full(len(jobs), targets.shape[1]), targets.shape[1])
        self.batch, self.free = to_device(batch, network.device), targets == network.layout.mask_id
        self.unvisited, self.length = self.free, int(self.free[0].sum())
        self.tokens, self.logp = upload(targets, network.device), torch.zeros(targets.shape, device=network.device)
        self.passes, self.allowed = np.zeros(len(jobs), np.int64), AllowedTokens(network)

    def sites(self, iteration: int) -> np.ndarray:
        """[chains, width]: the positions to resample."""
        if (kind := self.settings.sites) == "parallel":
            return self.free
        at = [iteration % self.length if kind == "sequential" else rng.integers(self.length) for rng in self.rngs]
        return np.arange(self.free.shape[1]) == np.array(at)[:, None]

    def resample(self, sites: np.ndarray, top_k: int | None, hide: bool) -> None:
        """Draw new tokens at the `sites`. With `hide`, the present ones are masked for that pass."""
        network, settings = self.network, self.settings
        uniforms = upload(np.concatenate([rng.random(sites.shape[1], "f") for rng in self.rngs]), network.device)

        def reader(prediction: Prediction, cells: Tensor) -> dict[str, Tensor]:
            logp = self.allowed.logp(prediction, may_close=False)
            column = sample(logp, uniforms[cells], settings.temperature or 1, top_k, settings.top_p)
            return {"token": network.projection.ids[column], "logp": logp.gather(1, column[:, None])[:, 0]}

        self.passes, self.unvisited = self.passes + sites.any(-1), self.unvisited & ~sites
        where = upload(sites, network.device)
        batch = self.batch.with_targets(self.tokens.masked_fill(where & hide, network.layout.mask_id))
        new = network(batch.reading(where, int(sites.sum())), reader, self.sources.cache).values
        self.tokens, self.logp = new["token"].where(where, self.tokens), new["logp"].where(where, self.logp)
