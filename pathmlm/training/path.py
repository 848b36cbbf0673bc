"""The Lightning module for path optimisation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pathmlm.data.examples import Example
from pathmlm.decoding.generation import Job, decode
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.decoding.similarity import Similarity
from pathmlm.evaluation.metrics import bleu_counts, corpus_bleu
from pathmlm.model.batch import Ids
from pathmlm.model.network import Network
from pathmlm.objectives.ordering import calibration_loss
from pathmlm.objectives.preference import preference_loss
from pathmlm.training.config import TrainConfig
from pathmlm.training.datamodule import Draw, MicroBatch
from pathmlm.training.finetune import FineTuning
from pathmlm.training.pairs import Decisions, Pair, published_pairs, searched_pairs, token_likelihood
from pathmlm.training.teacher import distil

METRICS = ("tied_pairs", "reward", "preference_loss", "preference_accuracy", "preference_margin", "order_loss")


@dataclass
class Guidance:
    """What the stage learns from. Being no module, it keeps the reference out of checkpoints and in eval mode."""

    reference: Network
    reward: Similarity
    references: Mapping[Ids, Sequence[str]]
    validation: Mapping[Ids, Sequence[str]]


class PathOptimisation(FineTuning):
    """The masked loss on the teacher's outputs, plus what pairs of rolled-out paths teach."""

    def __init__(self, network: Network, config: TrainConfig, schedule_steps: int, guidance: Guidance) -> None:
        super().__init__(network, config, schedule_steps)
        self.guidance = guidance
        guidance.reference.requires_grad_(False)

    def targets(self, examples: list[Example]) -> list[Example]:
        guidance, teacher = self.guidance, self.config.path.teacher
        guidance.reference.to(self.trainer.strategy.root_device)
        if teacher.sources == 0:
            return examples
        distilled = distil(guidance.reference, guidance.references, teacher, guidance.reward, self.trainer)
        return distilled * self.config.data.targets_per_source

    def loss(self, batch: MicroBatch) -> Tensor:
        loss, path, size = self.supervised_loss(batch), self.config.path, batch.totals.examples
        if not path.rolls_out:
            return loss
        for name in METRICS:  # a rank may have no pair, or only ties
            self.tally.add(name, 0, 0)
        if "order" in self.network.heads:  # and DDP still wants a gradient for every parameter
            loss = loss + 0 * sum(parameter.sum() for parameter in self.network.heads["order"].parameters())
        if draws := [draw for draw in batch.draws if draw.place % size % path.pair_every == 0]:
            with _without_dropout(self.network):
                loss = loss + self._path_loss(self._ranked_pairs(draws)) / len(range(0, size, path.pair_every))
        return loss

    def on_validation_epoch_start(self) -> None:
        """BLEU at the stage's number of steps."""
        path, validation, trainer = self.config.path, self.guidance.validation, self.trainer
        own = list(validation)[: path.validation_sources][trainer.global_rank :: trainer.world_size]
        counts = np.zeros(10, dtype=np.int64)
        if own:
            with trainer.precision_plugin.forward_context():
                outcomes = decode(Search(self.network, Decoding(steps=path.steps)), [Job(s, None) for s in own])
                texts = [self.network.layout.decode(outcome.best.tokens) for outcome in outcomes]
            counts = bleu_counts(texts, [validation[source] for source in own]).sum(0)
        total = trainer.strategy.reduce(torch.as_tensor(counts, device=self.device), reduce_op="sum")
        self.tally.add("bleu", corpus_bleu(total.cpu().numpy()), 1)

    def _ranked_pairs(self, draws: list[Draw]) -> list[Pair]:
        path, guidance = self.config.path, self.guidance
        if path.pairs == "search":
            pairs = searched_pairs(self.network, draws, path.steps, path.noise)
        else:
            pairs = published_pairs(guidance.reference, draws, by_confidence=path.pairs == "confidence")
        for pair in pairs:
            texts = [self.network.layout.decode(candidate.tokens) for candidate in pair.paths]
            first, second = (guidance.reward(text, guidance.references[pair.source]) for text in texts)
            pair.tied = texts[0] == texts[1] if path.pairs == "confidence" else first == second
            if second > first and path.pairs != "confidence":
                pair.paths = pair.paths[1], pair.paths[0]
            self.tally.add("tied_pairs", pair.tied, 1)
            self.tally.add("reward", first + second, 2)
        return pairs

    def _path_loss(self, pairs: list[Pair]) -> Tensor:
        """Summed over the pairs."""
        path, network = self.config.path, self.network
        loss, order = torch.zeros((), device=self.device), torch.zeros(len(pairs), 2, device=self.device)
        if "order" in network.heads:
            decisions = Decisions(pairs)
            filled, ranked = decisions.filled, network(decisions.filled)
            by_confidence = decisions.likelihood(filled.logp, torch.zeros_like(ranked.spacing), path.noise)
            order = decisions.likelihood(ranked.priority, ranked.spacing, path.noise) - by_confidence
            if path.order_target == "survival":
                good = decisions.survival()
            else:
                good = decisions.support([network.layout.targets(self.guidance.references[p.source]) for p in pairs])
            direct = (calibration_loss(ranked.priority, good) * filled.target.real).sum(-1) / filled.target.lengths
            self.tally.add("order_loss", direct.sum(), len(direct))
            loss = loss + path.order_weight * direct.sum() / (2 * (path.steps - 1))
        if path.preference_weight and (untied := [i for i, pair in enumerate(pairs) if not pair.tied]):
            tokens = self._token_ratios([pairs[i] for i in untied])
            losses, margins = preference_loss(tokens, order[untied], path.beta, path.penalty)
            self.tally.add("preference_loss", losses.sum(), len(untied))
            self.tally.add("preference_accuracy", (margins > 0).sum(), len(untied))
            self.tally.add("preference_margin", margins.sum(), len(untied))
            loss = loss + path.preference_weight * losses.sum()
        return loss

    def _token_ratios(self, pairs: list[Pair]) -> Tensor:
        likelihood = self.config.path.likelihood
        if likelihood == "order":
            return torch.zeros(len(pairs), 2, device=self.device)
        policy, reference = (
            token_likelihood(n, pairs, likelihood == "path") for n in (self.network, self.guidance.reference)
        )
        return policy - reference


@contextmanager
def _without_dropout(network: Network) -> Iterator[None]:
    """Paths are rolled out as in decoding, and compared with a reference that has no dropout either."""
    network.eval()
    try:
        yield
    finally:
        network.train()
