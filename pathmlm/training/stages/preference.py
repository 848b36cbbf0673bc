"""The stage that teaches a model which whole paths to prefer.

In each step the model searches with its present weights, and every text in the beam gets a reward. The value head
learns to rank those texts, and the network learns to write the winner in one path.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np
import torch
from lightning import Trainer

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.collate import Batch, Collator, Counts, MaskedExample, Masker
from pathmlm.data.sampling.sampler import Item
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.rerank.judge import checked_judge, judged
from pathmlm.decoding.search.engine import features_of
from pathmlm.decoding.search.trace import Trace
from pathmlm.errors import InputError, check_number
from pathmlm.evaluation.faults import is_complete, repeats
from pathmlm.model.heads.base import Loss
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.model.runtime.transfer import to_device, upload
from pathmlm.objectives.losses import ranking_loss
from pathmlm.objectives.masked_lm import masked_lm_losses, pack_masked
from pathmlm.objectives.masking import often_whole, uniform
from pathmlm.plugins import Candidate
from pathmlm.randomness import rng_at
from pathmlm.text.tokenizer import Ids
from pathmlm.training.config.path import TeacherConfig
from pathmlm.training.config.train import ObjectiveConfig, TrainConfig
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.path.distillation import distil
from pathmlm.training.stages.path.teacher import OtherTeacher
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.splits import Corpora

VALUE_SHARE = 0.03
"""The winner has the best reward plus this much of its value, since one text's reward is partly luck."""


class PreferenceStage(Stage):
    loss_names = ("reward", "best_reward", "value_loss", "preference_accuracy", "likelihood_accuracy")
    other_metrics = Stage.loss_names
    default_sources, usual_paths, sets_slots, rolls_out = 64, 4, False, True

    def __init__(self, config: TrainConfig) -> None:
        super().__init__(config)
        self.needs_references = self.picks_sources = True
        self.source_limit, self.usual_steps = config.preference.sources, config.preference.steps

    def problems(self) -> Iterator[str]:
        config = self.config
        yield from (*super().problems(), *config.preference.problems())
        model = config.model
        reshapes = model.from_scratch or model.keep_layers or model.target_layers or model.attention != "auto"
        if config.objective != ObjectiveConfig() or reshapes:
            yield (
                "`stage: preference` keeps the model's layers, slots, heads and attention. Leave out objective.*, "
                "model.attention, model.keep_layers, model.target_layers and model.from_scratch."
            )
        if config.data.streaming and config.preference.sources is None:
            yield "not all of a stream can be rolled out. Set preference.sources."

    def open(self, corpora: Corpora) -> dict[str, str]:
        if corpora.kind != "pair":
            raise InputError(f"`stage: preference` needs rows with a source, and {corpora.name} has none.")
        self.reward = find_reward(self.config.preference.reward, "preference.reward")
        name = self.config.preference.judge
        self.judge = checked_judge(load_any(name, autoregressive=True), name) if name else None
        return super().open(corpora) | ({"the judge's hash": fingerprint(self.judge)} if self.judge else {})

    def first_network(self) -> Network:
        if "length" not in (network := super().first_network()).heads:
            raise InputError(f"{self.config.model.name} was not trained on pairs. Train it before `stage: preference`.")
        return network

    def fit_to_data(self, resumed: bool) -> None:
        super().fit_to_data(resumed)
        if count := self.config.preference.new_sources:
            self.add_sources(count, "preference")
        if not self.config.preference.winners:
            self.network.requires_grad_(False).heads["value"].requires_grad_(True)

    def heads(self, resumed: bool) -> list[str]:
        """An order head stays only where the network does not change under it."""
        outdated = ("value", "order") if self.config.preference.winners else ("value",)
        return [*(name for name in self.network.heads if name not in outdated), "value"]

    @property
    def epoch_size(self) -> int:
        return self.source_count

    def targets(self, trainer: Trainer) -> Store:
        """The judge's texts, where winners must beat them."""
        store, data, config = Store.create(), self.splits.train, self.config.preference
        if self.judge and config.winners:
            own = TeacherConfig(config.judge, self.source_limit, cache_dir=config.cache_dir)
            judge = self.judge.to(trainer.strategy.root_device)
            teacher = OtherTeacher(judge, own, trainer.precision, self.network.layout, data)
            return distil(teacher, trainer, own, self.reward).finish()
        for source in data.sources(self.source_limit):
            store.add(Example(source, data.target(source)))
        return store.finish()

    def validation_items(self, store: Store) -> Iterator[Item]:
        return (Item([Example(one, store.target(one))], (), store.references(one)) for one in store.sources(None))

    @property
    def masking(self) -> Masker:
        return partial(often_whole, 0.5, partial(uniform, min_rate=0.25))

    def collator(self, micro_size: int) -> Collator:
        """These masks are only counted: they are the denominator of the winners' loss."""
        return replace(super().collator(micro_size), pack=len)

    def losses(self, batch: Batch) -> dict[str, Loss]:
        trace, config = self._roll_out(batch.rows), self.config.preference
        states = [features_of(state) for state in trace.states]
        rewards, winners = np.full((len(batch.rows), len(states), config.paths), np.nan, np.float32), []
        beams = trace.beams()
        pools = [[path.tokens for path in beam.finished] for beam in beams]
        if self.judge and config.winners and self.network.training:
            pools = [[*pool, row.target] for pool, row in zip(pools, batch.rows, strict=True)]
        for own, pool, found, beam in zip(rewards, pools, self._rewards(batch.rows, pools), beams, strict=True):
            values = np.array([path.score for path in beam.finished])
            own[beam.states] = found[: len(values)]
            best = np.argmax(found[: len(values)] + VALUE_SHARE * values)
            winners.append(pool[-1] if len(pool) > len(values) and found[-1] >= found[best] else pool[best])

        def by_source(values: Sequence[torch.Tensor]) -> torch.Tensor:
            return torch.cat([one.view(len(rewards), -1) for one in values], dim=1)

        reward = upload(rewards.reshape(len(rewards), -1), self.network.device)
        value = by_source([self.network.run_heads("value", features)[-1] for features in states])
        likelihood = by_source([features.logp.sum(-1) for features in states])
        better, exists = reward[:, :, None] > reward[:, None], reward.isfinite()
        picked = reward.gather(1, value.masked_fill(~exists, -torch.inf).argmax(-1, keepdim=True))
        losses = {
            "value_loss": Loss(ranking_loss(value, reward).sum()),
            "reward": Loss(picked.sum(), weight=0),
            "best_reward": Loss(float(np.nanmax(rewards, (1, 2)).sum()), weight=0),
        }
        for name, score in (("preference_accuracy", value), ("likelihood_accuracy", likelihood)):
            losses[name] = Loss((better & (score[:, :, None] > score[:, None])).sum(), weight=0, divisor=better.sum())
        return losses | (self._winner_losses(batch.rows, winners) if config.winners else {})

    def _roll_out(self, rows: Sequence[MaskedExample]) -> Trace:
        config = self.config.preference
        with self.decoder() as network:
            network.shortlist = network.present_shortlist()
            method, network.shortlist = Parallel(network, Decoding(config.steps, config.paths)), None
            method.engine.keeps_hidden = True
            sources, index = network.sources([row.source for row in rows])
            targets = method.likeliest_targets(sources)
            starts = [method.starts(Job(sources.rows[at], None), at, list(targets[at]))[0] for at in index.tolist()]
            return method.engine.search(sources, starts)

    def _rewards(self, rows: Sequence[MaskedExample], targets: Sequence[Sequence[Ids]]) -> Iterator[np.ndarray]:
        """Of each row's targets."""
        layout, config = self.network.layout, self.config.preference
        sources = [layout.source_text(row.source) for row in rows]
        pools = [
            [Candidate(layout.codec.decode(one, row.source), 0) for one in own]
            for row, own in zip(rows, targets, strict=True)
        ]
        verdicts = judged(self.judge.to(self.network.device), sources, pools) if self.judge else repeat(([0.0], 0))
        for row, source, pool, (likelihoods, _) in zip(rows, sources, pools, verdicts, strict=False):
            against, own = (tuple(row.references), source), {}
            for text in dict(pool):
                faults = (not is_complete(text, *against)) + repeats(text, *against)
                own[text] = self.reward(text, *against) - config.fault_price * faults
            yield np.array([own[text] for text, _ in pool]) + config.judge_weight * np.array(
                [*map(check_number, likelihoods)]
            )

    def _winner_losses(self, rows: Sequence[MaskedExample], winners: Sequence[Ids]) -> dict[str, Loss]:
        layout, weight, masking = self.network.layout, self.config.preference.winners, self.collator(1).masking
        examples = [
            masking(Example(row.source, layout.without_blanks(slots)), layout, rng_at("winner", row.seed))
            for row, slots in zip(rows, winners, strict=True)
        ]
        tensors, masks = to_device(pack_masked(layout, examples), self.network.device), Counts.of(examples).masks
        return {
            name: loss._replace(weight=weight * loss.weight, divisor=masks if loss.per == "masks" else loss.divisor)
            for name, loss in masked_lm_losses(self.network, tensors, self.config.objective).items()
        }
