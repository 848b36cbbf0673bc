"""The host's side of a search: which rows run in each step, and how many masks they have, known without the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.config import DEFAULT_STEPS, Decoding
from pathmlm.decoding.search.beam import hash_weights
from pathmlm.decoding.search.orders import uniforms
from pathmlm.decoding.search.proposals import PROPOSALS
from pathmlm.decoding.search.state import SearchState, Start
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import PackedBatch
from pathmlm.model.packed.packing import Sources, first, first_equal, lengths_of, pad
from pathmlm.model.runtime.transfer import to_device, upload
from pathmlm.text.spans import FIRST_SPAN


class FillPlan(NamedTuple):
    batch: PackedBatch
    masks: int
    """At least the number of masks in all rows together."""
    uniforms: Tensor | None
    """[rows, width], to sample with."""


class RemaskPlan(NamedTuple):
    size: Tensor
    """[rows]: how many positions to re-mask. 0 ends a path."""
    beam: int
    """How many rows each start has."""
    hash_weights: Tensor | None


class Planner:
    """Its arrays have one entry for each start. It plans one step at a time, from step 1 on.

    After the first step, the starts of one `group` may take each other's place, so each is packed as the longest.
    """

    def __init__(
        self, network: Network, settings: Decoding, sources: Sources, starts: Sequence[Start], group: int = 1
    ) -> None:
        self.settings, self.sources, self.device, self.group = settings, sources, network.device, group
        fillers = sources.rounded(len(starts) // group, 2) * group - len(starts)
        self.starts = starts = [*starts, *[Start(0, ())] * fillers]
        self.lengths = lengths_of([start.target for start in starts])
        self.width = sources.rounded(self.lengths.max())
        self.tokens = pad([start.target for start in starts], width=self.width)
        self.source_index = np.array([start.source for start in starts])
        self.masked = (self.tokens == network.layout.mask_id) & first(self.lengths, self.width)
        self.masks = self.masked.sum(1)
        """How many masks each path has at this step."""
        self.schedule = self._schedule()
        self.paths = self._most_paths()
        self.beam = int(self.paths.max())
        largest = 2 * FIRST_SPAN if network.layout.copies else network.backbone.config.vocab_size
        weights = hash_weights(self.width, largest) if self.beam * group > 1 else None
        self.hash_weights = None if weights is None else upload(weights, self.device)
        self._packed: tuple[np.ndarray, PackedBatch] | None = None

    def first_state(self) -> SearchState:
        noise = [() if start.noise is None else start.noise.tolist() for start in self.starts]
        masked, leads = self.masked.repeat(self.beam, 0), np.arange(len(self.starts) * self.beam) % self.beam == 0
        return SearchState(
            tokens=upload(self.tokens.repeat(self.beam, 0), self.device),
            logp=torch.zeros(masked.shape, device=self.device),
            measure=upload(pad(noise, np.float32, self.width).repeat(self.beam, 0), self.device),
            real=upload(first(self.lengths, self.width).repeat(self.beam, 0), self.device),
            free=upload(masked, self.device),
            masked=upload(masked & leads[:, None], self.device),
            parent=torch.arange(len(masked), device=self.device),
        )

    def fill(self, step: int) -> FillPlan:
        paths = self.paths[min(step, len(self.paths)) - 1] * (self.masks > 0)
        lengths = self.lengths if step == 1 else self.lengths.reshape(-1, self.group).max(1).repeat(self.group)
        lengths = (first(paths, self.beam) * lengths[:, None]).ravel()
        if self._packed and np.array_equal(self._packed[0], lengths):
            batch = self._packed[1]
        else:
            # Before anything is predicted, the samples of one length are the same.
            same = first_equal((s.source, s.target) for s in self.starts) if step == 1 else np.arange(len(paths))
            same_as = (same[:, None] * self.beam + np.arange(self.beam)).ravel()
            batch = to_device(
                self.sources.pack(self.source_index.repeat(self.beam), lengths, self.width, same_as), self.device
            )
            self._packed = (lengths, batch) if step > 1 else None
        if step == 1 and not self.sources.bucketed:  # compiled, it would take another graph
            batch = batch._replace(lacks_spans=bool(self.tokens.max() < FIRST_SPAN))
        draws = self._uniforms(step, paths) if self.settings.sampling_temperature else None
        return FillPlan(batch, self.sources.rounded(paths @ self.masks), draws)

    def remask(self, step: int) -> RemaskPlan | None:
        """The plan for re-masking after this step, or None after the last."""
        self.masks = self.schedule[step - 1]
        if not self.masks.any():
            return None
        return RemaskPlan(upload(self.masks.repeat(self.beam), self.device), self.beam, self.hash_weights)

    def most_masked(self) -> int:
        """A bound on a row's masks. A compiled loop is unrolled, so there it is the same in every step."""
        return self.width if self.sources.bucketed else int(self.masks.max())

    def _schedule(self) -> np.ndarray:
        """[steps, starts]: how many positions are re-masked after each step."""
        steps = self.masks.clip(1, self.settings.steps or DEFAULT_STEPS)
        schedule = self.masks * (steps - np.arange(1, steps.max() + 1)[:, None]).clip(0) // steps
        for index, start in enumerate(self.starts):
            if start.schedule is not None:
                schedule[:, index] = pad([start.schedule], width=len(schedule))[0]
        return schedule

    def _most_paths(self) -> np.ndarray:
        """[steps, starts]: how many paths there are if none merge. A short target has few."""
        most, paths = self.settings.beam, [np.ones_like(self.masks)]
        for sizes in self.schedule[:-1].tolist() if most > 1 else []:
            count = PROPOSALS[str(self.settings.proposals)].available
            branches = [min(most, count(free, size)) for free, size in zip(self.masks.tolist(), sizes, strict=True)]
            paths.append((paths[-1] * branches).clip(max=most))
        return np.stack(paths)

    def _uniforms(self, step: int, paths: np.ndarray) -> Tensor:
        grid = np.zeros((len(self.starts), self.beam, self.width), np.float32)
        for rows, start, count in zip(grid, self.starts, paths.tolist(), strict=True):
            for path in range(count):
                rows[path] = uniforms(start.seed, self.width, "token", step, path=path)
        return upload(grid.reshape(-1, self.width), self.device)
