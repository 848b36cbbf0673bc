"""The stage that teaches a frozen model which paths to prefer: it trains the order head on groups of rollouts."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.collate import Batch, Collator
from pathmlm.data.sampling.sampler import Item
from pathmlm.errors import InputError
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.heads.base import Features, Loss
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint, weights_fingerprint
from pathmlm.model.runtime.transfer import upload
from pathmlm.objectives.masking import unmasked
from pathmlm.objectives.ordering import calibration_loss, choice_scores, group_preference_loss, support
from pathmlm.text.tokenizer import Ids
from pathmlm.training.config.train import ModelConfig, ObjectiveConfig, TrainConfig
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.groups import GroupCache, Groups, padded
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.splits import Corpora

REMEMBERED = 2**20
"""Rewards, and as many supports, so that later epochs need not find them again."""


class OrderStage(Stage):
    loss_names = ("preference_loss", "preference_accuracy", "order_loss", "reward_gain")
    other_metrics, sets_slots = ("best_reward_gain",), False

    def __init__(self, config: TrainConfig) -> None:
        super().__init__(config)
        self.needs_references = self.keeps_reference = self.picks_sources = True
        self.source_limit = config.order.sources

    def problems(self) -> Iterator[str]:
        config = self.config
        yield from (*super().problems(), *config.order.problems())
        if config.objective != ObjectiveConfig() or config.model != ModelConfig(
            config.model.name, dropout=config.model.dropout
        ):
            yield "`stage: order` trains the order head alone. Leave out objective.*, and model.* except the name."
        if config.data.streaming and config.order.sources is None:
            yield "not all of a stream can be rolled out. Set order.sources."

    def open(self, corpora: Corpora) -> dict[str, str]:
        self.reference = require_masked(load_any(self.config.model.name), "`stage: order`")
        """The starting model with its order, which makes all rollouts."""
        if corpora.kind != "pair" or self.reference.layout.kind != "pair":
            raise InputError(
                f"`stage: order` needs rows with a source, and a model that was trained on such rows. Check "
                f"{corpora.name} and {self.config.model.name}."
            )
        self.reward = lru_cache(REMEMBERED)(find_reward(self.config.order.reward, "order.reward"))
        self.support = lru_cache(REMEMBERED)(self._support)
        return super().open(corpora) | {"the starting model's hash": fingerprint(self.reference)}

    def fit_to_data(self, resumed: bool) -> None:
        for network in [one for one in (self.network, self.reference) if "order" not in one.heads]:
            # A new head orders alike whatever its random weights. They are the same in every run, for the cache's sake.
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                network.add_head("order").get_parameter("spacing").data.copy_(torch.tensor(self.config.order.spacing))
        self.network.requires_grad_(False).heads["order"].requires_grad_(True)

    @property
    def epoch_size(self) -> int:
        return self.source_count

    def notes(self) -> list[str]:
        count, config = self.source_count, self.config.order
        passes = config.steps + (config.group_size - 1) * config.steps * (config.steps - 1) // 2
        return [f"The first epoch rolls out {count} sources, at {passes} passes each. Later ones are far quicker."]

    def targets(self, trainer: Trainer) -> Store:
        store = Store.create()
        for source in self.splits.train.sources(self.source_limit):
            store.add(Example(source, ()))
        return store.finish()

    def validation_items(self, store: Store) -> Iterator[Item]:
        return (Item([Example(source, ())], (), store.references(source)) for source in store.sources(None))

    def collator(self, micro_size: int) -> Collator:
        return Collator(self.network.layout, unmasked, len, micro_size)  # nothing is packed: `losses` reads the rows

    @cached_property
    def groups(self) -> GroupCache:
        """The rollouts' cache. It is made in the first step, where the device and the precision are known."""
        device = self.network.device
        precision = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
        identity = weights_fingerprint(self.reference, str(precision))
        return GroupCache(self.reference.to(device), self.config.order, identity)

    def losses(self, batch: Batch) -> dict[str, Loss]:
        config, device = self.config.order, self.network.device
        found, all_rewards, supports = self.groups([row.source for row in batch.rows]), [], []
        for row, one in zip(batch.rows, found, strict=True):
            references, source = tuple(row.references), self.network.layout.source_text(row.source)
            all_rewards += [[self.reward(text, references, source) for text in group] for group in one.texts]
            supports.append(
                np.array([self.support(tuple(t), references, row.source) for t in one.tokens.tolist()], "f")
            )

        def joined(arrays: Sequence[np.ndarray], axis: int = 1) -> Tensor:
            return upload(padded(arrays, axis), device)

        hidden, tokens, logp, masked = (joined([getattr(one, name) for one in found]) for name in Groups._fields[:4])
        real = joined([np.ones_like(one.masked) for one in found])
        ranking = self.network.run_heads("rank", Features(tokens.long(), masked, real, logp, hidden))[-1]
        scores = choice_scores(ranking, joined([one.kept for one in found], axis=2), masked)
        rewards = upload(100 * np.array(all_rewards, np.float32), device)
        direct = calibration_loss(ranking.priority, joined(supports)).masked_fill(~real, 0).sum(-1) / real.sum(-1)
        better, gains = rewards[:, :, None] > rewards[:, None], rewards - rewards[:, :1]

        def per_group(values: Tensor, weight: float = 0.0) -> Loss:
            return Loss(values.sum(), weight=weight / (config.steps - 1), divisor=len(rewards))

        return {
            "preference_loss": per_group(group_preference_loss(scores, rewards), config.preference_weight),
            "order_loss": per_group(direct, config.support_weight),
            "preference_accuracy": per_group(better & (scores[:, :, None] > scores[:, None]))._replace(
                divisor=better.sum()
            ),
            "reward_gain": per_group(gains.gather(1, scores.argmax(-1, keepdim=True))),
            "best_reward_gain": per_group(gains.amax(-1)),
        }

    def _support(self, tokens: Ids, references: tuple[str, ...], source: Ids) -> list[float]:
        return support(tokens, self.network.layout.codec.encode(references, [source] * len(references)))
