"""The probabilities of known tokens under many maskings of the same texts, summed on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pathmlm.model.network import Network, read_gold
from pathmlm.model.packed.batch import Ids
from pathmlm.model.packed.packing import Sources, first_equal, lengths_of, pad
from pathmlm.model.runtime.memory import batch_limit, cost_of_one_more
from pathmlm.model.runtime.transfer import to_device, upload


class Maskings(NamedTuple):
    """One row each, sorted by their texts."""

    texts: np.ndarray  # [rows]
    masked: np.ndarray  # [rows, width]
    read: np.ndarray
    """[rows, width]: the masks that count."""
    weights: np.ndarray | None = None  # [rows]


class Reading(NamedTuple):
    """[rows, width], valid at the positions that were read."""

    logp: Tensor
    top: Tensor
    """Whether the token ranks first."""
    hidden: Tensor | None


@dataclass
class GoldTexts:
    """Targets whose tokens are known, each behind its source."""

    network: Network
    sources: Sources
    owners: np.ndarray
    lengths: np.ndarray
    tokens: Tensor  # [texts, width]
    host_tokens: np.ndarray | None = None
    """Where the host has them too, maskings that give the same input run once."""

    @classmethod
    def of(cls, network: Network, sources: Sources, owners: np.ndarray, targets: Sequence[Ids]) -> Self:
        tokens = pad(targets)
        return cls(network, sources, owners, lengths_of(targets), upload(tokens, network.device), tokens)

    def totals(self, maskings: Maskings) -> tuple[Tensor, Tensor]:
        """For each text, the weighted sum of what its maskings read, and whether all of that ranks first."""
        device = self.network.device
        masked, read = upload(maskings.masked, device), upload(maskings.read, device)
        same_as = self.equal_inputs(maskings.texts, maskings.masked)
        reading = self.read(maskings.texts, masked, read, maskings.read.sum(1), same_as)
        sums, top = reading.logp.masked_fill(~read, 0).sum(-1), (reading.top | ~read).all(-1)
        if maskings.weights is not None:
            sums = sums * upload(maskings.weights.astype(np.float32), device)
        # As a table of texts by maskings, since a GPU would add up scattered values in no fixed order.
        counts = np.bincount(maskings.texts, minlength=len(self.lengths))
        turns = np.arange(counts.max())
        table = upload(np.where(turns < counts[:, None], (counts.cumsum() - counts)[:, None] + turns, -1), device)
        return sums[table].masked_fill(table < 0, 0).sum(-1), (top[table] | (table < 0)).all(-1)

    def equal_inputs(self, texts: np.ndarray, masked: np.ndarray) -> np.ndarray | None:
        """For each masking, the first that gives the same input: the options of one length, all masked, for example."""
        if self.host_tokens is None:
            return None
        inputs = np.column_stack(
            [self.owners[texts], self.lengths[texts], np.where(masked, -1, self.host_tokens[texts])]
        )
        return first_equal(row.tobytes() for row in inputs)

    @torch.no_grad()
    def read(
        self,
        texts: np.ndarray,
        masked: Tensor,
        read: Tensor,
        counts: np.ndarray,
        same_as: np.ndarray | None = None,
        hidden: bool = False,
    ) -> Reading:
        """Run each of `texts` with its `masked` positions. It has at most `counts` to `read`; with none, it is idle."""
        network, sources, width = self.network, self.sources, self.tokens.shape[1]
        cost = cost_of_one_more(network.backbone.config, sources.prefix, sources.ids.shape[1], width)
        size = batch_limit(cost, network.device)
        running, outputs = np.flatnonzero(counts), []
        for rows in np.array_split(running, -(-len(running) // size)):
            own = texts[rows]
            same = None if same_as is None else first_equal(same_as[rows].tolist())
            batch = to_device(sources.pack(self.owners[own], self.lengths[own], width, same), network.device)
            gold, at = self.tokens[upload(own, network.device)], upload(rows, network.device)
            batch = batch.with_targets(gold.masked_fill(masked[at], network.layout.mask_id))
            records = sources.prefix and sources.cache is None
            batch = batch.reading(read[at], int(counts[rows].sum()))
            outputs.append(network(batch, read_gold(gold), sources.cache, record_cache=records, hidden=hidden))
            sources.cache = outputs[-1].cache if records else sources.cache
        back = upload(((counts > 0).cumsum() - 1).clip(0), network.device)
        logp, top = (torch.cat([output.values[name] for output in outputs])[back] for name in ("logp", "top"))
        return Reading(logp, top, torch.cat([output.hidden for output in outputs])[back] if hidden else None)
