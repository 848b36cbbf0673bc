"""Path optimisation as published by Xiao et al.: preferences between two two-step paths of the starting model."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pathmlm.data.cache.store import Example
from pathmlm.data.collate import Batch, MaskedExample
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.search.engine import Engine
from pathmlm.decoding.search.orders import SearchOrder, uniforms
from pathmlm.decoding.search.state import Start
from pathmlm.decoding.search.trace import DecodingPath
from pathmlm.model.heads.base import Loss
from pathmlm.model.network import Network, without_dropout
from pathmlm.model.packed.packing import lengths_of, pad
from pathmlm.model.projection import LabelReader
from pathmlm.model.runtime.transfer import to_device, upload
from pathmlm.objectives.losses import preference_loss
from pathmlm.objectives.masking import unmasked
from pathmlm.plugins import Reward
from pathmlm.randomness import seed_at
from pathmlm.text.layout import Layout
from pathmlm.training.config.path import PathConfig

METRICS = ("tied_pairs", "reward", "preference_loss", "preference_accuracy", "preference_margin")
ROUNDING = 1e-5
"""A smaller margin prefers neither path. At the first step, every margin is 0 but for rounding."""
ROLLOUT_ORDERS = {
    "random": SearchOrder(lambda state: state.measure),
    "confidence": SearchOrder(lambda state: state.measure * state.logp),  # the most confident first, or the least
}
"""By the name of the pairs. `measure` holds a start's noise."""


class PathPairs:
    """Two rollouts of the `reference` for some rows of a micro-batch. Making this queues them on the device."""

    def __init__(self, reference: Network, batch: Batch, config: PathConfig) -> None:
        self.reference, self.config, self.step_examples = reference, config, batch.step_counts.examples
        self.rows = [row for row in batch.rows if row.place % config.pair_every == 0 and len(row.target) > 1]
        rows = self.rows or [_filler(reference.layout)]
        sources, source_index = reference.sources([row.source for row in rows], bucketed=reference.compiles)
        starts = [
            start for row, index in zip(rows, source_index.tolist(), strict=True) for start in self._starts(row, index)
        ]
        engine = Engine(reference, Decoding(steps=2, order="confidence"), ROLLOUT_ORDERS[str(config.pairs)])
        self.trace = engine.search(sources, starts)

    def losses(self, policy: Network, reward: Reward) -> dict[str, Loss]:
        """Wait for the rollouts and rank each pair. Tied pairs add nothing, but count in the step's denominator."""
        config, paths = self.config, [beam.finished[0] for beam in self.trace.beams()]
        untied, total_reward = np.zeros(len(paths) // 2, bool), 0.0
        for index, row in enumerate(self.rows):
            pair, layout = slice(2 * index, 2 * index + 2), policy.layout
            references = row.references or [
                layout.codec.decode(row.target, row.source * layout.copies)
            ]  # plain text has only its own suffix
            texts = [layout.codec.decode(path.tokens, row.source * (layout.kind == "pair")) for path in paths[pair]]
            first, second = (reward(text, references, layout.source_text(row.source)) for text in texts)
            untied[index], total_reward = first != second, total_reward + first + second
            if config.pairs == "confidence":  # the confident path wins, whatever its reward
                untied[index] = texts[0] != texts[1]
            elif second > first:
                paths[pair] = paths[pair][::-1]
        with without_dropout(policy):  # paths are compared with a reference that has none either
            ours, theirs = (
                path_likelihood(one, paths, config.likelihood == "path") for one in (policy, self.reference)
            )
        losses, margins = preference_loss((ours - theirs).view(-1, 2), config.beta, config.penalty)
        counted, count = upload(untied, policy.device), int(untied.sum())
        weight = config.preference_weight * self.step_examples / len(range(0, self.step_examples, config.pair_every))
        return {
            "preference_loss": Loss((losses * counted).sum(), weight=weight, divisor=count),
            "preference_accuracy": Loss(((margins > ROUNDING) * counted).sum(), weight=0, divisor=count),
            "preference_margin": Loss((margins.detach() * counted).sum(), weight=0, divisor=count),
            "tied_pairs": Loss(len(self.rows) - count, weight=0, divisor=len(self.rows)),
            "reward": Loss(total_reward, weight=0, divisor=2 * len(self.rows)),
        }

    def _starts(self, row: MaskedExample, source: int) -> Iterator[Start]:
        """Both paths keep the same share ρ ~ U(0.2, 0.8) of their predictions, then fill the rest."""
        chosen, seed = row.chosen[len(row.source) :], seed_at(row.seed, 0)
        target, masks = tuple(np.where(chosen, self.reference.layout.mask_id, row.target).tolist()), int(chosen.sum())
        kept = round(masks * (0.2 + 0.6 * uniforms(seed, 1, "share")[0]))
        for sign, name in ((1, "first"), (-1, "second")):
            noise = uniforms(seed, len(target), name) if self.config.pairs == "random" else np.full(len(target), sign)
            yield Start(source, target, seed, schedule=(masks - max(1, min(kept, masks - 1)),), noise=noise)


def path_likelihood(network: Network, paths: Sequence[DecodingPath], along_path: bool) -> Tensor:
    """The mean log-probability, [paths], of each path's final tokens.

    Along the path, a token is scored in the state in which it was last predicted; otherwise in the first state.
    """
    path_index, inputs, reads = [], [], []
    for index, path in enumerate(paths):
        waiting = path.steps.masked[0]
        for step in range(path.last if along_path else 0, -1, -1):
            masked = path.steps.masked[step]
            read, waiting = masked & waiting, waiting & ~masked
            if read.any():
                path_index.append(index)
                inputs.append(np.where(masked, network.layout.mask_id, path.steps.tokens[step]).tolist())
                reads.append(read)
    sources, source_index = network.sources([paths[index].source for index in path_index])
    labels, read, device = pad([paths[index].tokens for index in path_index]), pad(reads, bool), network.device
    batch = sources.pack(source_index, lengths_of(inputs), labels.shape[1]).with_targets(torch.from_numpy(pad(inputs)))
    batch = to_device(batch.reading(torch.from_numpy(read), int(read.sum())), device)
    sums = network(batch, LabelReader(upload(labels, device))).values["logp"].sum(-1)
    counts = upload(np.array([len(path.free) for path in paths], np.float32), device)
    return torch.zeros_like(counts).index_add(0, upload(np.array(path_index), device), sums) / counts


def _filler(layout: Layout) -> MaskedExample:
    """A row for a micro-batch that has no pair, and must make the same passes as those of other ranks."""
    return unmasked(Example(layout.sources([""])[0], (layout.ordinary_ids[0],) * 2), layout, np.random.default_rng(0))
