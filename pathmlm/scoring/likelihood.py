"""The probabilities of known tokens under many maskings of the same texts, summed on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pathmlm.model.network import Network
from pathmlm.model.packed.packing import Sources, first_equal, lengths_of, pad
from pathmlm.model.projection import LabelReader
from pathmlm.model.runtime.memory import batch_limit, cost_of_one_more
from pathmlm.model.runtime.transfer import to_device, upload
from pathmlm.text.layout import Continuation


class Maskings(NamedTuple):
    """Ways to mask some texts: one row each, sorted by their texts."""

    texts: np.ndarray  # [rows]
    masked: np.ndarray  # [rows, width]
    read: np.ndarray
    """[rows, width]: the masks that count."""


@dataclass
class GoldTexts:
    """Targets whose tokens are known, each behind its source."""

    network: Network
    sources: Sources
    source_index: np.ndarray
    lengths: np.ndarray
    tokens: Tensor  # [texts, width]
    host_tokens: np.ndarray

    @classmethod
    def of(cls, network: Network, texts: Sequence[Continuation]) -> Self:
        targets, (sources, source_index) = (
            [text.target for text in texts],
            network.sources([text.source for text in texts]),
        )
        tokens = pad(targets)
        return cls(network, sources, source_index, lengths_of(targets), upload(tokens, network.device), tokens)

    def totals(self, maskings: Maskings) -> tuple[Tensor, Tensor]:
        """For each text, the sum of what its maskings read, and whether all of that ranks first."""
        device = self.network.device
        masked, read = upload(maskings.masked, device), upload(maskings.read, device)
        same_as = self.equal_inputs(maskings.texts, maskings.masked)
        logp, top = self.read(maskings.texts, masked, read, maskings.read.sum(1), same_as)
        sums, top = logp.masked_fill(~read, 0).sum(-1), (top | ~read).all(-1)
        # As a table of texts by maskings, since a GPU would add up scattered values in no fixed order.
        counts = np.bincount(maskings.texts, minlength=len(self.lengths))
        turns = np.arange(counts.max())
        table = upload(np.where(turns < counts[:, None], (counts.cumsum() - counts)[:, None] + turns, -1), device)
        return sums[table].masked_fill(table < 0, 0).sum(-1), (top[table] | (table < 0)).all(-1)

    def equal_inputs(self, texts: np.ndarray, masked: np.ndarray) -> np.ndarray:
        """For each masking, the first that gives the same input: the options of one length, all masked, for example."""
        inputs = np.column_stack(
            [self.source_index[texts], self.lengths[texts], np.where(masked, -1, self.host_tokens[texts])]
        )
        return first_equal(row.tobytes() for row in inputs)

    @torch.no_grad()
    def read(
        self, texts: np.ndarray, masked: Tensor, read: Tensor, counts: np.ndarray, same_as: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run each of `texts` with its `masked` positions. It has at most `counts` to `read`; with none, it is idle.

        Returns the tokens' log-probabilities and whether they rank first, [rows, width] each, valid where read.
        """
        network, sources, width = self.network, self.sources, self.tokens.shape[1]
        cost = cost_of_one_more(network.backbone.config, sources.prefix, sources.ids.shape[1], width)
        size = batch_limit(cost, network.device)
        running, outputs = np.flatnonzero(counts), []
        for rows in np.array_split(running, -(-len(running) // size)):
            own = texts[rows]
            same = None if same_as is None else first_equal(same_as[rows].tolist())
            batch = to_device(sources.pack(self.source_index[own], self.lengths[own], width, same), network.device)
            gold, at = self.tokens[upload(own, network.device)], upload(rows, network.device)
            batch = batch.with_targets(gold.masked_fill(masked[at], network.layout.mask_id))
            records = sources.prefix and sources.cache is None
            batch = batch.reading(read[at], int(counts[rows].sum()))
            outputs.append(network(batch, LabelReader(gold), sources.cache, record_cache=records))
            sources.cache = outputs[-1].cache if records else sources.cache
        back = upload(((counts > 0).cumsum() - 1).clip(0), network.device)
        logp, top = (torch.cat([output.values[name] for output in outputs])[back] for name in ("logp", "top"))
        return logp, top
