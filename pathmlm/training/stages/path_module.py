"""The Lightning module for path optimisation."""

import numpy as np
import torch
from torch import Tensor

from pathmlm.data.collate import MicroBatch
from pathmlm.decoding.search.trace import Trace
from pathmlm.model.heads.length import Ranking
from pathmlm.model.network import Network
from pathmlm.model.runtime.transfer import upload
from pathmlm.objectives.ordering import calibration_loss
from pathmlm.objectives.preference import preference_loss
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.metrics import MetricSums
from pathmlm.training.module import StageModule, without_dropout
from pathmlm.training.stages.pairs import Decisions, Pair, pairs_of, token_likelihood
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.rollouts import PathBatch, filler_rollout, roll_out

METRICS = ("tied_pairs", "reward", "preference_loss", "preference_accuracy", "preference_margin", "order_loss")


class PathStageModule(StageModule):
    """The masked loss on the teacher's outputs, plus what pairs of rolled-out paths teach."""

    reference: Network
    """The frozen starting model. It is there only if `PathConfig.uses_reference`."""

    def __init__(self, network: Network, config: TrainConfig, reference: Network | None) -> None:
        super().__init__(network, config)
        self.reward = find_reward(config.path.reward)
        vars(self)["reference"] = reference  # not a submodule: so it is never sharded, saved or put in training mode

    @property
    def decodes(self) -> bool:
        return True

    def to_device(self, device: torch.device) -> None:
        super().to_device(device)
        if self.config.path.uses_reference:
            self.reference.to(device)

    def on_fit_start(self) -> None:
        if self.config.path.uses_reference:
            self.reference.to(self.trainer.strategy.root_device)

    def loss(self, batch: MicroBatch) -> Tensor:
        assert isinstance(batch, PathBatch)
        path, rollouts, metrics = self.config.path, batch.rollouts, self.metrics
        weight = 1 / len(range(0, batch.totals.examples, path.pair_every))
        for name in METRICS if path.rolls_out else ():  # a rank may have no pair, or only ties
            metrics.add(name, 0, 0)
        if path.rolls_out and not rollouts and self.lockstep:
            rollouts, weight, metrics = [filler_rollout(self.network.layout, path)], 0.0, MetricSums()
        if not rollouts:
            return self.supervised_loss(batch)
        with self.decoder() as policy:
            trace = roll_out(policy if path.pairs == "search" else self.reference, rollouts, path)
        torch.clear_autocast_cache()  # it keeps the weights that a roll-out has cast, and those carry no gradient
        # The device has this pass to work on while the host reads the roll-outs and finds their rewards.
        loss = self.supervised_loss(batch)
        pairs = [self._ranked(pair, metrics) for pair in pairs_of(rollouts, trace)]
        with without_dropout(self.network):  # paths are compared with a reference that has none either
            return loss + weight * self._path_loss(pairs, trace, metrics)

    def _ranked(self, pair: Pair, metrics: MetricSums) -> Pair:
        texts = [self.network.layout.decode(candidate.tokens) for candidate in pair.paths]
        source = self.network.layout.source_text(pair.rollout.source)
        first, second = (self.reward(text, pair.rollout.references, source) for text in texts)
        if self.config.path.pairs == "confidence":  # the confident path wins, whatever its reward
            pair = pair._replace(tied=texts[0] == texts[1])
        else:
            pair = Pair(pair.rollout, pair.paths[::-1] if second > first else pair.paths, tied=first == second)
        metrics.add("tied_pairs", pair.tied, 1)
        metrics.add("reward", first + second, 2)
        return pair

    def _path_loss(self, pairs: list[Pair], trace: Trace, metrics: MetricSums) -> Tensor:
        """Summed over the pairs."""
        path, network = self.config.path, self.network
        loss, order = torch.zeros((), device=network.device), torch.zeros(len(pairs), 2, device=network.device)
        if "order" in network.heads:
            decisions = Decisions(pairs, trace)
            seen, ranking = decisions.predictions, network.rank(decisions.predictions)
            by_confidence = Ranking(seen.logp, torch.zeros_like(ranking.spacing))
            order = decisions.likelihood(ranking, path.noise) - decisions.likelihood(by_confidence, path.noise)
            good = decisions.survival() if path.order_target == "survival" else decisions.support()
            direct = calibration_loss(ranking.priority, good).masked_fill(~seen.real, 0).sum(-1) / seen.real.sum(-1)
            metrics.add("order_loss", direct.sum(), len(direct))
            loss = loss + path.order_weight * direct.sum() / (2 * (path.steps - 1))
            loss = loss + 0 * order.sum()  # DDP wants a gradient for the spacing, even without preferences
        untied = [i for i, pair in enumerate(pairs) if not pair.tied]
        if path.preference_weight and (scored := untied or [0] * self.lockstep):
            tokens, order = (
                self._token_ratios([pairs[i] for i in scored]),
                order[upload(np.array(scored), order.device)],
            )
            losses, margins = preference_loss(tokens, order, path.beta, path.penalty)
            losses, margins = losses[: len(untied)], margins[: len(untied)]
            metrics.add("preference_loss", losses.sum(), len(untied))
            metrics.add("preference_accuracy", (margins > 0).sum(), len(untied))
            metrics.add("preference_margin", margins.sum(), len(untied))
            loss = loss + path.preference_weight * losses.sum()
        return loss

    def _token_ratios(self, pairs: list[Pair]) -> Tensor:
        likelihood = self.config.path.likelihood
        if likelihood == "order":
            return torch.zeros(len(pairs), 2, device=self.network.device)
        policy, reference = (token_likelihood(n, pairs, likelihood == "path") for n in (self.network, self.reference))
        return policy - reference
