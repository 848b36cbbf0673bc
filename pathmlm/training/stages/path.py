"""The second stage: path optimisation."""

from collections.abc import Iterator
from functools import cached_property

from lightning import Trainer

from pathmlm.data.store import Store
from pathmlm.decoding.engine import Engine
from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.layout import Kind, Layout
from pathmlm.model.network import Network
from pathmlm.training.splits import Corpora, Splits, tokenize
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.path_module import PathModule
from pathmlm.training.stages.rewards import find_reward
from pathmlm.training.stages.rollouts import PathCollator
from pathmlm.training.stages.teacher import distil


class PathStage(Stage):
    steps_setting = "path.steps"
    default_sources = 64
    needs_references = True

    def own_problems(self) -> Iterator[str]:
        yield from self.config.path.problems()
        if self.config.model.from_scratch is not None:
            yield "`stage: path` starts from trained weights. Leave out model.from_scratch."

    def heads(self, kind: Kind) -> list[str]:
        return super().heads(kind) + ["order"] * self.config.path.order_head

    @cached_property
    def reference(self) -> Network:
        """The frozen starting model, which is also the teacher."""
        network = load_any(self.config.model.name).requires_grad_(False)
        network.compiles = self.config.model.compile and network.packed
        return network

    @property
    def distils(self) -> bool:
        return self.config.path.teacher.sources != 0 and self.reference.layout.kind == "pair"

    def check_start(self, corpora: Corpora, kind: Kind) -> dict[str, str]:
        config, teacher = self.config, self.config.path.teacher
        if kind == "text":
            raise InputError(
                f"{config.data.train} is plain text, where `stage: path` needs objective.name `prefix_suffix`."
            )
        if kind == "suffix" and teacher.sources:
            raise InputError("plain text has no sources for a teacher. Leave out path.teacher.sources.")
        if kind == "pair" and config.data.streaming and teacher.sources is None:
            raise InputError("the teacher cannot decode all of a stream. Set path.teacher.sources.")
        if self.reference.layout.kind != kind:
            how = "on pairs" if kind == "pair" else "with prefix_suffix"
            raise InputError(
                f"`stage: path` starts from a model fine-tuned {how}, and {config.model.name} is not one. "
                "Train that first, and give its folder as model.name."
            )
        if config.model.attention not in ("auto", self.reference.layout.attention):
            raise InputError("`stage: path` keeps the model's attention. Set model.attention to `auto`.")
        Engine(self.reference, teacher.decoding())  # refuses an order that this model lacks
        find_reward(config.path.reward)
        return {"the starting model's hash": fingerprint(self.reference)}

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
        if self.config.data.streaming:
            notes.append("The rest of the stream is not trained on. Raise path.teacher.sources to use more of it.")
        elif taught < found:
            notes.append(
                f"The other {found - taught} of the {found} sources are not trained on. "
                "Set --path.teacher.sources null to use them all."
            )
        return notes

    def targets(self, splits: Splits, trainer: Trainer) -> Store:
        if not self.distils:
            return splits.train
        path, teacher = self.config.path, self.reference.to(trainer.strategy.root_device)
        copies = self.config.data.targets_per_source
        return distil(teacher, trainer, splits.train, path.teacher, find_reward(path.reward), copies)

    def collator(self, layout: Layout, micro_size: int) -> PathCollator:
        return PathCollator(layout, self.masking, self.config.seed, micro_size, path=self.config.path)

    def module(self, network: Network, schedule_steps: int) -> PathModule:
        return PathModule(network, self.config, schedule_steps, self.reference)

    def _taught(self, splits: Splits) -> int:
        found = splits.train.source_count()
        return min(found, self.config.path.teacher.sources or found)
