"""The roll-outs of a micro-batch: planned in a data worker, and run by the engine as one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pathmlm.data.cache.store import Example
from pathmlm.data.collate import Collator, Masked, MaskedExample, MicroBatch, Part
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.rollouts import ROLLOUT_ORDERS, noisy_start, two_step_starts
from pathmlm.decoding.search.engine import Engine
from pathmlm.decoding.search.state import Start
from pathmlm.decoding.search.trace import Trace
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids
from pathmlm.randomness import seed_at
from pathmlm.text.layout import Layout
from pathmlm.training.config.path import PathConfig


class Rollout(NamedTuple):
    """Two paths to take over one example, and what they are judged against."""

    source: Ids
    starts: tuple[Start, Start]
    references: Sequence[str]
    targets: Sequence[Ids]
    """The references as tokens."""


def plan_rollout(row: MaskedExample, layout: Layout, path: PathConfig) -> Rollout:
    source, target = row.example
    if path.pairs == "search":  # two noisy runs of the real search, from a blank of the target's length
        blank = layout.blank(len(target))
        one, other = (noisy_start(blank, seed_at(row.seed, side), path.steps, path.noise) for side in (0, 1))
    else:  # two two-step paths over the masked example: random ones, or the most and the least confident
        masked = tuple(layout.mask_id if chosen else t for t, chosen in zip(target, row.masked.chosen, strict=True))
        one, other = two_step_starts(masked, sum(row.masked.chosen), seed_at(row.seed, 0), path.pairs == "confidence")
    if layout.kind == "pair":
        return Rollout(source, (one, other), row.references, layout.targets(row.references))
    return Rollout(source, (one, other), [layout.decode(target)], [target])  # plain text has only its own continuation


def filler_rollout(layout: Layout, path: PathConfig) -> Rollout:
    """For a rank that has none, and must make the same passes as the others."""
    example = Example(layout.sources([""])[0], (layout.ordinary_ids[0],) * 2)
    return plan_rollout(MaskedExample(example, Masked([], [True, True]), 0, 0, ["."]), layout, path)


def roll_out(network: Network, rollouts: Sequence[Rollout], path: PathConfig) -> Trace:
    """Queue the search. The two paths of a roll-out are neighbours in the trace."""
    settings = Decoding(steps=path.steps) if path.pairs == "search" else Decoding(steps=2, order="confidence")
    sources, owners = network.sources([rollout.source for rollout in rollouts], bucketed=network.compiles)
    owned = zip(rollouts, owners.tolist(), strict=True)
    starts = [start._replace(source=owner) for rollout, owner in owned for start in rollout.starts]
    return Engine(network, settings, ROLLOUT_ORDERS[path.pairs], keeps_hidden=True).search(sources, starts)


@dataclass
class PathBatch(MicroBatch):
    rollouts: Sequence[Rollout] = ()


@dataclass(frozen=True)
class PathCollator(Collator):
    path: PathConfig = field(default_factory=PathConfig)

    def training_batch(self, part: Part) -> PathBatch:
        every = self.path.pair_every
        rows = [
            row for row in part.rows if self.path.rolls_out and row.place % every == 0 and len(row.example.target) > 1
        ]
        return PathBatch(
            **vars(self.micro_batch(part)), rollouts=[plan_rollout(r, self.layout, self.path) for r in rows]
        )
