"""The Lightning module that trains the order head alone, on groups of roll-outs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from pathmlm.data.collate import MicroBatch
from pathmlm.decoding.search.orders import spacing_penalty
from pathmlm.model.heads.length import Predictions, Ranking
from pathmlm.model.io.folder import weights_fingerprint
from pathmlm.model.network import Network
from pathmlm.model.packed.batch import Ids
from pathmlm.model.runtime.transfer import upload
from pathmlm.objectives.ordering import calibration_loss, support
from pathmlm.objectives.preference import group_preference_loss
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.module import StageModule
from pathmlm.training.stages.groups import GroupCache, Groups
from pathmlm.training.stages.rewards import find_reward

REMEMBERED = 2**20
"""Rewards, and as many supports, so that later epochs need not find them again."""


@dataclass
class OrderBatch(MicroBatch):
    sources: Sequence[Ids] = ()
    references: Sequence[tuple[str, ...]] = ()


class OrderModule(StageModule):
    """`reference` is the starting model with its order, which makes all roll-outs."""

    reference: Network

    def __init__(self, network: Network, config: TrainConfig, reference: Network) -> None:
        super().__init__(network, config)
        vars(self)["reference"] = reference  # not a submodule: so it is never sharded, saved or put in training mode
        self.reward = lru_cache(REMEMBERED)(find_reward(config.order.reward, "order.reward"))
        self.support = lru_cache(REMEMBERED)(lambda tokens, texts: support(tokens, reference.layout.targets(texts)))

    @cached_property
    def groups(self) -> GroupCache:
        """Made in the first step, where the device and the precision are known."""
        device = self.network.device
        precision = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
        identity = weights_fingerprint(self.reference, str(precision))
        return GroupCache(self.reference.to(device), self.config.order, identity)

    def supervised_loss(self, batch: MicroBatch) -> Tensor:
        assert isinstance(batch, OrderBatch)
        config, device, record = self.config.order, self.network.device, partial(self.record, batch)
        found = self.groups(batch.sources)
        owned = list(zip(found, batch.references, strict=True))
        asked = zip(owned, map(self.network.layout.source_text, batch.sources), strict=True)
        rewards = [[self.reward(t, own, source) for t in group] for (one, own), source in asked for group in one.texts]
        supports = [np.array([self.support(tuple(t), own) for t in one.tokens.tolist()], "f") for one, own in owned]

        def joined(arrays: Sequence[np.ndarray], axis: int = 1) -> Tensor:
            return upload(_padded(arrays, axis), device)

        hidden, tokens, logp, masked = (joined([getattr(one, name) for one in found]) for name in Groups._fields[:4])
        real = joined([np.ones_like(one.masked) for one in found])
        ranking = self.network.rank(Predictions(hidden, tokens.long(), logp, masked, real))
        scores = choice_scores(ranking, joined([one.kept for one in found], axis=2), masked)
        worth = upload(100 * np.array(rewards, np.float32), device)
        preference = group_preference_loss(scores, worth)
        direct = calibration_loss(ranking.priority, joined(supports)).masked_fill(~real, 0).sum(-1) / real.sum(-1)
        better = worth[:, :, None] > worth[:, None]
        record("preference_accuracy", (better & (scores[:, :, None] > scores[:, None])).sum(), better.sum())
        record("preference_loss", preference.sum(), len(worth))
        record("order_loss", direct.sum(), len(worth))
        record("reward_gain", (worth.gather(1, scores.argmax(-1, keepdim=True))[:, 0] - worth[:, 0]).sum(), len(worth))
        record("best_reward_gain", (worth.amax(-1) - worth[:, 0]).sum(), len(worth))
        loss = config.preference_weight * preference + config.support_weight * direct
        return loss.sum() / (batch.totals.examples * (config.steps - 1))

    def forward_flops(self, batch: MicroBatch) -> int:
        return 0


def choice_scores(ranking: Ranking, kept: Tensor, masked: Tensor) -> Tensor:
    """[groups, group size]: what the learned order tries to raise, for each choice [groups, group size, width]."""
    new, positions = (kept & masked[:, None]).float(), torch.arange(kept.shape[2], device=kept.device)
    crowding = (new[..., None] * new[:, :, None] * spacing_penalty(ranking.spacing, positions)).sum((2, 3)) / 2
    return (ranking.priority[:, None] * kept).sum(-1) - crowding


def _padded(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Joined along their first axis, with zeros to make `axis` equal."""
    width = max(array.shape[axis] for array in arrays)
    margins = ([(0, (width - size) * (at == axis)) for at, size in enumerate(array.shape)] for array in arrays)
    return np.concatenate(list(map(np.pad, arrays, margins)))
