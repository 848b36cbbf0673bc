"""Sampling by resampling tokens in place (Wang and Cho 2019), and its correction (Goyal et al. 2022)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pathmlm.decoding.methods.parallel import Job
from pathmlm.decoding.probing import Probe, Prober
from pathmlm.decoding.results import Generation
from pathmlm.decoding.sampling import sample
from pathmlm.decoding.settings import Decoding
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.network import Network
from pathmlm.randomness import rng_at

TOP_K = 100  # after the burn-in, as published


class Chains:
    """One chain for each job. All have the same length."""

    def __init__(self, network: Network, settings: Decoding, jobs: Sequence[Job]) -> None:
        self.network, self.settings, self.rngs = network, settings, [rng_at(job.seed) for job in jobs]
        self.batch = Batch.of([job.source for job in jobs], [job.target or () for job in jobs], network.device)
        self.cache, self.tokens = network(self.batch.source).cache, self.batch.target.ids
        self.free = self.tokens == network.layout.mask_id
        self.length, self.logp = int(self.free[0].sum()), torch.zeros(self.free.shape, device=network.device)
        self.passes = torch.zeros(len(jobs), dtype=torch.long, device=network.device)

    def site(self, iteration: int, sites: str) -> Tensor:
        """[chains, width]: the positions to resample."""
        if sites == "parallel":
            return self.free
        at = [iteration % self.length if sites == "sequential" else int(rng.integers(self.length)) for rng in self.rngs]
        return self.batch.target.positions == self.tokens.new_tensor(at)[:, None]

    def propose(self, where: Tensor, top_k: int | None, hide: bool = True) -> dict[str, Tensor]:
        """New tokens at `where` with their `logp`, and the log-probability `before` of those that stand there."""
        settings, uniforms = self.settings, self.uniforms(where.shape[1])

        def reader(logits: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
            logp = self.network.allowed(logits.log_softmax(-1), closing=torch.zeros_like(rows, dtype=torch.bool))
            token = sample(logp, uniforms[rows, columns], settings.temperature or 1, top_k, settings.top_p)
            own, before = logp.gather(1, torch.stack([token, self.tokens[rows, columns]], dim=1)).T
            return {"token": token, "logp": own, "before": before}

        inputs = self.tokens.masked_fill(where & hide, self.network.layout.mask_id)
        self.passes += where.any(-1)
        return self.network(self._with(inputs), where, reader, cache=self.cache).read

    def accept(self, where: Tensor, read: dict[str, Tensor]) -> None:
        self.tokens, self.logp = read["token"].where(where, self.tokens), read["logp"].where(where, self.logp)

    def fill_masks(self, top_k: int | None) -> None:
        """From left to right."""
        while (masks := self.tokens == self.network.layout.mask_id).any():
            first = masks & (masks.cumsum(-1) == 1)
            self.accept(first, self.propose(first, top_k))

    def energy(self, tokens: Tensor) -> Tensor:
        """[chains]: −Σ log p(token | all the others)."""
        probes = [Probe(row, [i], [i]) for row in range(len(tokens)) for i in range(self.length)]
        readings = Prober(self.network, self._with(tokens), self.cache)(probes)
        self.passes += self.length
        return -self.logp.new_tensor([reading.logp[0] for reading in readings]).view(len(tokens), -1).sum(-1)

    def uniforms(self, count: int) -> Tensor:
        return self.logp.new_tensor([rng.random(count, "f").tolist() for rng in self.rngs])

    def _with(self, tokens: Tensor) -> Batch:
        return replace(self.batch, target=Tokens(tokens, self.batch.target.lengths))


@torch.no_grad()
def gibbs(network: Network, settings: Decoding, jobs: Sequence[Job]) -> list[Generation]:
    chains = Chains(network, settings, jobs)
    if settings.metropolis:
        _metropolis_hastings(chains, settings)
    else:
        for iteration in range(settings.iterations):
            where, burning = chains.site(iteration, settings.sites), iteration < settings.iterations // 2
            top_k = None if burning else settings.top_k or TOP_K
            chains.accept(where, chains.propose(where, top_k, hide=settings.sites != "parallel"))
        chains.fill_masks(settings.top_k or TOP_K)  # that a short chain never came to
    scores = (chains.logp.sum(-1) / chains.length).tolist()
    found = zip(chains.tokens.tolist(), scores, chains.passes.tolist(), strict=True)
    return [Generation(network.layout.decode(tokens), score, passes, ()) for tokens, score, passes in found]


def _metropolis_hastings(chains: Chains, settings: Decoding) -> None:
    chains.fill_masks(None)
    energy = chains.energy(chains.tokens)
    for iteration in range(settings.iterations):
        where = chains.site(iteration, settings.sites)
        read = chains.propose(where, None)
        proposed = chains.energy(read["token"].where(where, chains.tokens))
        accepted = chains.uniforms(1)[:, 0].log() < energy - proposed + (read["before"] - read["logp"]).sum(-1)
        chains.accept(where & accepted[:, None], read)
        energy = proposed.where(accepted, energy)
