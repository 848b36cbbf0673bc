"""The path stage: distillation from a teacher for few decoding steps, and optionally preferences between paths."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from lightning import Trainer

from pathmlm.data.cache.store import Store
from pathmlm.data.collate import Batch, Masker
from pathmlm.errors import InputError
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.heads.base import Loss
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.model.vocabulary import add_characters
from pathmlm.objectives.masking import often_whole
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.path.distillation import SOURCES_PER_FILE, distil
from pathmlm.training.stages.path.pairs import METRICS, PathPairs
from pathmlm.training.stages.path.teacher import OtherTeacher, Teacher, teaching_method
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.splits import Corpora

WHOLE_SHARE = 0.75
"""Of the targets of a model that decodes in one step. The rest teach it to write around given tokens."""


class PathStage(Stage):
    default_sources = 64
    other_metrics = (*Stage.other_metrics, *METRICS)

    def __init__(self, config: TrainConfig) -> None:
        super().__init__(config)
        self.needs_references = self.keeps_reference = config.path.learns_preferences
        self.picks_sources = config.path.teacher.sources != 0 and config.objective.name != "prefix_suffix"
        self.source_limit = config.path.teacher.sources
        self.halves_target_layers = not (config.model.lora_rank or config.model.freeze_layers)
        self.reads_reference = self.keeps_reference or not (config.path.teacher.model or self.source_limit == 0)
        """Whether the starting model teaches, or is compared with."""

    def problems(self) -> Iterator[str]:
        yield from (*super().problems(), *self.config.path.problems())
        if self.config.model.from_scratch is not None:
            yield "`stage: path` starts from trained weights. Leave out model.from_scratch."
        if self.config.path.steps == 1 and self.config.objective.weighting == "elbo":
            yield "path.steps 1 masks most targets whole, and objective.weighting `elbo` is then no bound. Change one."
        if self.config.objective.blanks and self.keeps_reference:
            yield "path.pairs compares paths of a target's exact length. Leave out objective.blanks."

    @cached_property
    def reference(self) -> Network:
        """The starting model, frozen."""
        return self._frozen(require_masked(load_any(self.config.model.name), "`stage: path`"))

    @cached_property
    def teacher(self) -> Network:
        name = self.config.path.teacher.model
        return self._frozen(load_any(name)) if name else self.reference

    def open(self, corpora: Corpora) -> dict[str, str]:
        config, teacher, hashes = self.config, self.config.path.teacher, super().open(corpora)
        if self.kind == "text":
            raise InputError(f"{corpora.name} is plain text, where `stage: path` needs objective.name `prefix_suffix`.")
        if self.kind == "suffix" and (teacher.sources or teacher.model):
            raise InputError("plain text has no sources for a teacher. Leave out the path.teacher settings.")
        if self.kind == "pair" and config.data.streaming and teacher.sources is None:
            raise InputError("the teacher cannot decode all of a stream. Set path.teacher.sources.")
        if self.reads_reference:
            self._check_reference()
            hashes["the starting model's hash"] = fingerprint(self.reference)
        if teacher.model:
            if self.teacher.layout.kind != "pair":
                raise InputError(f"path.teacher.model {teacher.model} was not trained on pairs. Train it first.")
            hashes["the teacher's hash"] = fingerprint(self.teacher)
        if self.picks_sources:
            teaching_method(self.teacher, teacher)
        self.reward = find_reward(config.path.reward)
        return hashes

    def fit_to_data(self, resumed: bool) -> None:
        super().fit_to_data(resumed)
        needs_more = self.keeps_reference or self.config.objective.weighting == "elbo"
        self.usual_steps = self.config.path.steps or (1 if "recurrent" in self.network.heads and not needs_more else 4)
        if (count := self.config.path.teacher.new_sources) and self.picks_sources:
            self.add_sources(count, "new source")
        if self.reads_reference:  # it reads the student's tokens
            add_characters(self.reference, self.network.layout.characters)
            if self.reference.layout.copies != self.network.layout.copies:
                raise InputError(
                    "the starting model teaches or is compared with in its own slots. Leave out objective.spans."
                )

    def usual_heads(self) -> Sequence[str]:
        """One head chooses among the candidates: the recurrent one for slots that copy, and else the CRF."""
        objective = self.config.objective
        is_recurrent = self.network.layout.copies if objective.recurrent is None else objective.recurrent
        return "length_regression", "recurrent" if is_recurrent and not objective.crf else "crf"

    def heads(self, resumed: bool) -> list[str]:
        if not self.config.path.order_head:
            return super().heads(resumed)
        if "order" not in self.network.heads:
            raise InputError(f"{self.config.model.name} has no order head to keep. Set path.order_head to false.")
        self.network.heads["order"].requires_grad_(False)
        return [*super().heads(resumed), "order"]

    @property
    def epoch_size(self) -> int | None:
        """A teacher's text is repeated, with other masks, for each of `targets_per_source`."""
        return self.source_count * self.config.data.targets_per_source if self.picks_sources else super().epoch_size

    @property
    def masking(self) -> Masker:
        is_one_step = self.usual_steps == 1 and self.config.objective.name == "uniform"
        return partial(often_whole, WHOLE_SHARE, super().masking) if is_one_step else super().masking

    def notes(self) -> list[str]:
        if not self.picks_sources:
            return super().notes()
        data, config = self.splits.train, self.config.path.teacher
        taught, found = self.source_count, data.source_count()
        notes = [*super().notes(), f"The teacher's texts for {taught} sources take the place of the data's targets."]
        if config.model:
            generator = Generator(Executor(self.teacher), teaching_method(self.teacher, config).settings)
            prompts = map(data.prompt, data.sources(taught))
            if long := sum(len(one.ids) > generator.limit for one in generator.encode(prompts)):
                notes.append(f"{long} of them are over the teacher's {generator.limit} tokens. It is given them cut.")
        if self.config.data.streaming:
            notes.append("The rest of the stream is not trained on. Raise path.teacher.sources to use more of it.")
        elif taught < found:
            notes.append(
                f"The other {found - taught} of the {found} sources are not trained on. "
                "Set --path.teacher.sources null to use them all."
            )
        return notes

    def forecast(self, device: torch.device, precision: str, devices: int) -> list[str]:
        if not self.picks_sources:
            return []
        teacher, taught = self._teacher_on(device, precision), self.source_count
        sources, start = list(self.splits.train.sources(min(taught, SOURCES_PER_FILE))), time.perf_counter()
        with autocast(device, teacher.precision):
            list(teacher.candidates(sources))
        seconds = time.perf_counter() - start
        return [
            f"The teacher took {seconds:.1f} s for {len(sources)} sources on {device}. {devices} such devices need "
            f"about {seconds / len(sources) * taught / devices / 60:.1f} minutes for all {taught}, less any that are "
            "in its cache."
        ]

    def targets(self, trainer: Trainer) -> Store:
        if not self.picks_sources:
            return self.splits.train
        teacher = self._teacher_on(trainer.strategy.root_device, trainer.precision)
        store = distil(teacher, trainer, replace(self.config.path.teacher, sources=self.source_limit), self.reward)
        store.repeat(self.config.data.targets_per_source)
        return store.finish()

    def losses(self, batch: Batch) -> dict[str, Loss]:
        if not (self.keeps_reference and self.network.training):
            return super().losses(batch)
        if self.reference.device != self.network.device:
            self.reference.to(self.network.device)
        pairs = PathPairs(self.reference, batch, self.config.path)
        # The device has the masked pass to work on while the host reads the rollouts and finds their rewards.
        return super().losses(batch) | pairs.losses(self.network, self.reward)

    def _teacher_on(self, device: torch.device, precision: str) -> Teacher:
        config, network = self.config.path.teacher, self.teacher.to(device)
        del self.teacher  # which frees its memory for training
        if not self.keeps_reference:
            vars(self).pop("reference", None)
        return (OtherTeacher if config.model else Teacher)(
            network, config, precision, self.network.layout, self.splits.train
        )

    def _frozen(self, network: Network) -> Network:
        network.compiles = self.config.model.compile and network.packed
        return network.requires_grad_(False)

    def _check_reference(self) -> None:
        model = self.config.model
        if self.reference.layout.kind != self.kind:
            how = "on pairs" if self.kind == "pair" else "with prefix_suffix"
            raise InputError(
                f"`stage: path` starts from a model fine-tuned {how}, and {model.name} is not one. "
                "Train that first, and give its folder as model.name."
            )
        if model.attention not in ("auto", self.reference.layout.attention):
            raise InputError("`stage: path` keeps the model's attention. Set model.attention to `auto`.")
