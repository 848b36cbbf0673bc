"""Sampling by resampling tokens in place (Wang and Cho 2019), and its correction (Goyal et al. 2022)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.likelihood import GoldTexts, Maskings
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.results import Generation
from pathmlm.decoding.sampling import sample, without_special
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids
from pathmlm.model.packed.packing import pad
from pathmlm.model.runtime.transfer import download, to_device, upload
from pathmlm.randomness import rng_at

LENGTH, TOP_K = 40, 100  # as published; the second applies after the burn-in


class Gibbs(DecodingMethod):
    @property
    def target(self) -> Ids:
        return self.layout.blank(self.settings.length or LENGTH)

    @torch.no_grad()
    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        settings, chains = self.settings, Chains(self.network, self.settings, jobs)
        if settings.metropolis:
            self._metropolis_hastings(chains)
        else:
            for iteration in range(settings.iterations):
                top_k = None if iteration < settings.iterations // 2 else settings.top_k or TOP_K
                chains.accept(*chains.propose(chains.sites(iteration), top_k, hide=settings.sites != "parallel"))
            chains.fill_masks(settings.top_k or TOP_K)  # that a short chain never came to
        texts, scores = download(chains.tokens, chains.logp.sum(-1) / chains.length)
        found = zip(jobs, texts.tolist(), scores.tolist(), chains.passes.tolist(), strict=True)
        return [Generation(self.layout.decode(ids, job.source), score, passes, ()) for job, ids, score, passes in found]

    def _metropolis_hastings(self, chains: "Chains") -> None:
        chains.fill_masks(None)
        energy = chains.energy(chains.tokens)
        for iteration in range(self.settings.iterations):
            where, new = chains.propose(chains.sites(iteration), None)
            proposed = chains.energy(new["token"].where(where, chains.tokens))
            accepted = chains.uniforms(1)[:, 0].log() < energy - proposed + (new["before"] - new["logp"]).sum(-1)
            chains.accept(where & accepted[:, None], new)
            energy = proposed.where(accepted, energy)


class Chains:
    """One chain for each job, all of one length. The host picks the sites, so it need not wait for the tokens."""

    def __init__(self, network: Network, settings: Decoding, jobs: Sequence[Job]) -> None:
        self.network, self.settings, self.rngs = network, settings, [rng_at(job.seed) for job in jobs]
        targets = pad([job.target or () for job in jobs])
        self.sources, self.owners = network.sources([job.source for job in jobs])
        if self.sources.prefix:
            self.sources.cache = network(to_device(self.sources.pack_alone(), network.device), record_cache=True).cache
        self.widths = np.full(len(jobs), targets.shape[1])
        self.batch = to_device(self.sources.pack(self.owners, self.widths, targets.shape[1]), network.device)
        self.free = targets == network.layout.mask_id
        self.unvisited, self.length = self.free, int(self.free[0].sum())
        self.tokens, self.logp = upload(targets, network.device), torch.zeros(targets.shape, device=network.device)
        self.passes = np.zeros(len(jobs), np.int64)

    def sites(self, iteration: int) -> np.ndarray:
        """[chains, width]: the positions to resample."""
        if (kind := self.settings.sites) == "parallel":
            return self.free
        at = [iteration % self.length if kind == "sequential" else rng.integers(self.length) for rng in self.rngs]
        return np.arange(self.free.shape[1]) == np.array(at)[:, None]

    def propose(self, sites: np.ndarray, top_k: int | None, hide: bool = True) -> tuple[Tensor, dict[str, Tensor]]:
        """The sites, and there a new `token` with its `logp` and the log-probability `before` of the present one."""
        network, settings, uniforms = self.network, self.settings, self.uniforms(sites.shape[1]).flatten()

        def reader(logits: Tensor, cells: Tensor) -> dict[str, Tensor]:
            logp = without_special(logits.log_softmax(-1), network.banned(), network.layout.sep_id, may_close=False)
            token = sample(logp, uniforms[cells], settings.temperature or 1, top_k, settings.top_p)
            own, before = logp.gather(1, torch.stack([token, self.tokens.flatten()[cells]], dim=1)).T
            return {"token": token, "logp": own, "before": before}

        self.passes, self.unvisited = self.passes + sites.any(-1), self.unvisited & ~sites
        where = upload(sites, network.device)
        batch = self.batch.with_targets(self.tokens.masked_fill(where & hide, network.layout.mask_id))
        return where, network(batch.reading(where, int(sites.sum())), reader, self.sources.cache).values

    def accept(self, where: Tensor, new: dict[str, Tensor]) -> None:
        self.tokens, self.logp = new["token"].where(where, self.tokens), new["logp"].where(where, self.logp)

    def fill_masks(self, top_k: int | None) -> None:
        """From left to right."""
        while self.unvisited.any():
            self.accept(*self.propose(self.unvisited & (self.unvisited.cumsum(-1) == 1), top_k))

    def energy(self, tokens: Tensor) -> Tensor:
        """[chains]: −Σ log p(token | all the others)."""
        chains, positions = self.free.nonzero()
        masked = np.arange(self.free.shape[1]) == positions[:, None]
        self.passes += self.length
        texts = GoldTexts(self.network, self.sources, self.owners, self.widths, tokens)
        return -texts.totals(Maskings(chains, masked, masked))[0]

    def uniforms(self, count: int) -> Tensor:
        return upload(np.stack([rng.random(count, "f") for rng in self.rngs]), self.network.device)
