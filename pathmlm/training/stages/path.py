"""The second stage: path optimisation."""

import time
from collections.abc import Iterator
from functools import cached_property

import torch
from lightning import Trainer

from pathmlm.data.cache.store import Store
from pathmlm.errors import InputError
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.text.layout import Kind, Layout
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.splits import Corpora, Splits, tokenize
from pathmlm.training.stages.base import OPTIONAL_HEADS, Stage
from pathmlm.training.stages.distillation import SOURCES_PER_FILE, distil
from pathmlm.training.stages.path_module import METRICS, PathStageModule
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.rollouts import PathCollator
from pathmlm.training.stages.teacher import OtherTeacher, Teacher, teaching_method


class PathStage(Stage):
    steps_setting = "path.steps"
    default_sources = 64
    needs_references = True
    usual_heads = OPTIONAL_HEADS
    own_settings = "path"
    other_metrics = ("prefix_loss", *METRICS)

    def own_problems(self) -> Iterator[str]:
        yield from self.config.path.problems()
        if self.config.model.from_scratch is not None:
            yield "`stage: path` starts from trained weights. Leave out model.from_scratch."

    def heads(self, kind: Kind) -> list[str]:
        return super().heads(kind) + ["order"] * self.config.path.order_head

    @cached_property
    def reference(self) -> Network:
        """The starting model, frozen."""
        return self._frozen(require_masked(load_any(self.config.model.name), "`stage: path`"))

    @cached_property
    def teacher(self) -> Network:
        name = self.config.path.teacher.model
        return self._frozen(load_any(name)) if name else self.reference

    @property
    def distils(self) -> bool:
        return self.config.path.teacher.sources != 0 and self.config.objective.name != "prefix_suffix"

    @property
    def picks_sources(self) -> bool:
        return self.distils

    def check_start(self, corpora: Corpora, kind: Kind) -> dict[str, str]:
        config, teacher, hashes = self.config, self.config.path.teacher, {}
        if kind == "text":
            raise InputError(f"{corpora.name} is plain text, where `stage: path` needs objective.name `prefix_suffix`.")
        if kind == "suffix" and (teacher.sources or teacher.model):
            raise InputError("plain text has no sources for a teacher. Leave out the path.teacher settings.")
        if kind == "pair" and config.data.streaming and teacher.sources is None:
            raise InputError("the teacher cannot decode all of a stream. Set path.teacher.sources.")
        if config.path.uses_reference:
            self._check_reference(kind)
            hashes["the starting model's hash"] = fingerprint(self.reference)
        if teacher.model:
            if self.teacher.layout.kind != "pair":
                raise InputError(f"path.teacher.model {teacher.model} was not trained on pairs. Train it first.")
            hashes["the teacher's hash"] = fingerprint(self.teacher)
        if self.distils:
            teaching_method(self.teacher, teacher)
        find_reward(config.path.reward)
        return hashes

    def splits(self, corpora: Corpora, layout: Layout) -> Splits:
        return tokenize(corpora, self.config, layout, self.config.path.teacher.sources)

    def epoch_size(self, splits: Splits) -> int | None:
        """A teacher's output is repeated, with other masks, for each target slot."""
        if not self.distils:
            return super().epoch_size(splits)
        return self._taught(splits) * self.config.data.targets_per_source

    def notes(self, splits: Splits) -> list[str]:
        if not self.distils:
            return []
        taught, found = self._taught(splits), splits.train.source_count()
        notes = [f"The teacher's texts for {taught} sources take the place of the data's targets."]
        if self.config.path.teacher.model:
            generator = Generator(
                Executor(self.teacher), teaching_method(self.teacher, self.config.path.teacher).settings
            )
            prompts = map(splits.train.prompt, splits.train.sources(taught))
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

    def forecast(self, splits: Splits, layout: Layout, device: torch.device, precision: str, devices: int) -> list[str]:
        if not self.distils:
            return []
        teacher, taught = self._teacher_on(device, precision, splits, layout), self._taught(splits)
        sources, start = list(splits.train.sources(min(taught, SOURCES_PER_FILE))), time.perf_counter()
        with autocast(device, precision):
            list(teacher.candidates(sources))
        seconds = time.perf_counter() - start
        return [
            f"The teacher took {seconds:.1f} s for {len(sources)} sources on {device}. {devices} such devices need "
            f"about {seconds / len(sources) * taught / devices / 60:.1f} minutes for all {taught}, less any that are "
            "in its cache."
        ]

    def targets(self, splits: Splits, layout: Layout, trainer: Trainer) -> Store:
        if not self.distils:
            return splits.train
        config, device = self.config.path.teacher, trainer.strategy.root_device
        teacher = self._teacher_on(device, trainer.precision, splits, layout)
        store = distil(teacher, trainer, splits.train, layout, config, find_reward(self.config.path.reward))
        store.repeat(self.config.data.targets_per_source)
        return store.finish()

    def collator(self, network: Network, micro_size: int) -> PathCollator:
        return PathCollator(network.layout, self.masking, self.config.seed, micro_size, path=self.config.path)

    def module(self, network: Network) -> PathStageModule:
        reference = self.reference if self.config.path.uses_reference else None
        return PathStageModule(network, self.config, reference)

    def _teacher_on(self, device: torch.device, precision: str, splits: Splits, layout: Layout) -> Teacher:
        config, network = self.config.path.teacher, self.teacher.to(device)
        if not config.model:
            return Teacher(network, config, precision)
        del self.teacher  # which frees its memory for training
        return OtherTeacher(network, config, precision, layout, splits.train)

    def _frozen(self, network: Network) -> Network:
        network.compiles = self.config.model.compile and network.packed
        return network.requires_grad_(False)

    def _check_reference(self, kind: Kind) -> None:
        model = self.config.model
        if self.reference.layout.kind != kind:
            how = "on pairs" if kind == "pair" else "with prefix_suffix"
            raise InputError(
                f"`stage: path` starts from a model fine-tuned {how}, and {model.name} is not one. "
                "Train that first, and give its folder as model.name."
            )
        if model.attention not in ("auto", self.reference.layout.attention):
            raise InputError("`stage: path` keeps the model's attention. Set model.attention to `auto`.")

    def _taught(self, splits: Splits) -> int:
        found = splits.train.source_count()
        return min(found, self.config.path.teacher.sources or found)
