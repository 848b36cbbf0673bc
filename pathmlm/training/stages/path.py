"""The Lightning module for path optimisation."""

import torch
from torch import Tensor

from pathmlm.data.store import Example
from pathmlm.model.network import Network
from pathmlm.objectives.masking import Masked
from pathmlm.objectives.ordering import calibration_loss
from pathmlm.objectives.preference import preference_loss
from pathmlm.training.config import TrainConfig
from pathmlm.training.datamodule import Draw, MicroBatch
from pathmlm.training.stages.finetune import FineTuning, without_dropout
from pathmlm.training.stages.pairs import Decisions, Pair, published_pairs, searched_pairs, token_likelihood
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.tally import Tally

METRICS = ("tied_pairs", "reward", "preference_loss", "preference_accuracy", "preference_margin", "order_loss")


class PathOptimisation(FineTuning):
    """The masked loss on the teacher's outputs, plus what pairs of rolled-out paths teach."""

    reference: Network

    def __init__(self, network: Network, config: TrainConfig, reference: Network) -> None:
        super().__init__(network, config)
        self.reward = find_reward(config.path.reward)
        vars(self)["reference"] = reference  # not a submodule: so it is never sharded, saved or put in training mode

    def to_device(self, device: torch.device) -> None:
        super().to_device(device)
        self.reference.to(device)

    def loss(self, batch: MicroBatch) -> Tensor:
        # First, since autocast keeps the weights that it has cast, and those of a roll-out would carry no gradient.
        loss, path = self.supervised_loss(batch), self.config.path
        if not path.rolls_out:
            return loss
        for name in METRICS:  # a rank may have no pair, or only ties
            self.tally.add(name, 0, 0)
        draws = [draw for draw in batch.draws if draw.place % path.pair_every == 0 and len(draw.example.target) > 1]
        weight, tally = 1 / len(range(0, batch.totals.examples, path.pair_every)), self.tally
        if not draws and self.lockstep:
            draws, weight, tally = [self._filler()], 0.0, Tally()
        if not draws:
            return loss
        with self.decoder() as decoder:
            pairs = self._ranked_pairs(decoder, draws, tally)
        with without_dropout(self.network):  # paths are compared with a reference that has none either
            return loss + weight * self._path_loss(pairs, tally)

    def _filler(self) -> Draw:
        layout = self.network.layout
        target = (layout.ordinary_ids[0],) * 2
        return Draw(Example(layout.sources([""])[0], target), Masked([], [True, True]), 0, 0, lambda source: ["."])

    def _ranked_pairs(self, decoder: Network, draws: list[Draw], tally: Tally) -> list[Pair]:
        path, layout = self.config.path, self.network.layout
        if path.pairs == "search":
            pairs = searched_pairs(decoder, draws, path.steps, path.noise)
        else:
            pairs = published_pairs(self.reference, draws, by_confidence=path.pairs == "confidence")
        for pair, draw in zip(pairs, draws, strict=True):
            if layout.kind == "pair" and draw.references:
                pair.references = draw.references(pair.source)
                pair.targets = layout.targets(pair.references)
            else:  # plain text has only its own continuation
                pair.references, pair.targets = [layout.decode(draw.example.target)], [draw.example.target]
            texts = [layout.decode(candidate.tokens) for candidate in pair.paths]
            first, second = (self.reward(text, pair.references) for text in texts)
            pair.tied = texts[0] == texts[1] if path.pairs == "confidence" else first == second
            if second > first and path.pairs != "confidence":
                pair.paths = pair.paths[1], pair.paths[0]
            tally.add("tied_pairs", pair.tied, 1)
            tally.add("reward", first + second, 2)
        return pairs

    def _path_loss(self, pairs: list[Pair], tally: Tally) -> Tensor:
        """Summed over the pairs."""
        path, network = self.config.path, self.network
        loss, order = torch.zeros((), device=network.device), torch.zeros(len(pairs), 2, device=network.device)
        if "order" in network.heads:
            decisions = Decisions(pairs)
            filled, ranked = decisions.filled, network(decisions.filled)
            by_confidence = decisions.likelihood(filled.logp, torch.zeros_like(ranked.spacing), path.noise)
            order = decisions.likelihood(ranked.priority, ranked.spacing, path.noise) - by_confidence
            good = decisions.survival() if path.order_target == "survival" else decisions.support()
            direct = (calibration_loss(ranked.priority, good) * filled.target.real).sum(-1) / filled.target.lengths
            tally.add("order_loss", direct.sum(), len(direct))
            loss = loss + path.order_weight * direct.sum() / (2 * (path.steps - 1))
            loss = loss + 0 * order.sum()  # DDP wants a gradient for the spacing, even without preferences
        untied = [i for i, pair in enumerate(pairs) if not pair.tied]
        if path.preference_weight and (scored := untied or [0] * self.lockstep):
            tokens = self._token_ratios([pairs[i] for i in scored])
            losses, margins = preference_loss(tokens, order[scored], path.beta, path.penalty)
            losses, margins = losses[: len(untied)], margins[: len(untied)]
            tally.add("preference_loss", losses.sum(), len(untied))
            tally.add("preference_accuracy", (margins > 0).sum(), len(untied))
            tally.add("preference_margin", margins.sum(), len(untied))
            loss = loss + path.preference_weight * losses.sum()
        return loss

    def _token_ratios(self, pairs: list[Pair]) -> Tensor:
        likelihood = self.config.path.likelihood
        if likelihood == "order":
            return torch.zeros(len(pairs), 2, device=self.network.device)
        policy, reference = (token_likelihood(n, pairs, likelihood == "path") for n in (self.network, self.reference))
        return policy - reference
