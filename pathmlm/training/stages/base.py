"""A stage of training. This one is fine-tuning; others add to it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import torch
from lightning import Trainer

from pathmlm.data.cache.store import Store
from pathmlm.data.collate import Collator, Masking
from pathmlm.data.sampling.sampler import Position, Step, from_parts, from_store, from_streams, steps_of
from pathmlm.errors import refuse, unknown
from pathmlm.evaluation.metrics import GENERATION_METRICS, own_metrics
from pathmlm.model.network import Network
from pathmlm.objectives.masking import masking_for
from pathmlm.text.layout import Kind, Layout
from pathmlm.training.config.train import CheckpointConfig, TrainConfig, flatten
from pathmlm.training.module import StageModule
from pathmlm.training.splits import Corpora, Splits, tokenize
from pathmlm.training.starting_model import masked_lm, set_heads

OPTIONAL_HEADS = ("length_regression", "crf")
"""Each has a setting of its name under `objective`."""


class Stage:
    """It brings its settings, its data and its module, so that nothing else asks which stage a run is in."""

    steps_setting = ""
    """The setting with the number of decoding steps that the stage trains for, if it has one."""
    default_sources = 0
    """How many validation sources are decoded, unless evaluation.sources says."""
    needs_references = False
    writes = True
    """Whether the model learns to write, so that validation can show its texts."""
    usual_heads: tuple[str, ...] = ()
    """Those of `OPTIONAL_HEADS` that a new run on pairs gets, unless the settings say."""
    own_settings = ""
    """The group of settings that applies in this stage alone."""
    losses: tuple[str, ...] = ("masked_loss", "length_loss", "crf_loss", "accuracy")
    """What its validation reports. The first decides the best checkpoint, unless checkpoint.best says."""

    other_metrics: tuple[str, ...] = ("prefix_loss",)
    """What some of its runs log."""

    def __init__(self, config: TrainConfig) -> None:
        self.config = config

    def problems(self) -> Iterator[str]:
        """What is wrong with the settings for this stage."""
        config = self.config
        if config.evaluation.metrics and not self.validation_sources:
            yield "evaluation.metrics judge decoded texts. Set evaluation.sources."
        if config.data.weights and self.picks_sources:
            yield "data.weights mixes the data's own targets, and this stage trains on outputs. Leave it out."
        if config.evaluation.scorer == "learned" and "order" not in self.heads("pair"):
            yield "evaluation.scorer `learned` needs `stage: path` with an order head. Choose another scorer."
        for name in ("path", "order"):
            if name != self.own_settings and getattr(config, name) != getattr(TrainConfig(), name):
                yield f"the {name}.* settings apply only with `stage: {name}`. Set it, or leave them out."
        yield from self.own_problems()

    def own_problems(self) -> Iterator[str]:
        yield from ()

    @property
    def picks_sources(self) -> bool:
        """Whether it trains on some of the sources, with targets of its own making."""
        return False

    @property
    def best_metric(self) -> str:
        name = self.config.checkpoint.best.removeprefix("validation/")
        return self.losses[0] if name == CheckpointConfig.best else name

    def check_logged(self, setting: str, name: str) -> None:
        """Refuse a metric that pathmlm will not log, by its name under `validation/` or its whole one."""
        evaluation = self.config.evaluation
        decoded = [*GENERATION_METRICS, *own_metrics(evaluation.metrics, "evaluation.metrics")]
        known = [*self.losses, *(decoded if self.validation_sources else []), "train/loss"]
        others = [
            *self.other_metrics,
            *(f"train/{own}" for own in ("gradient_norm", *self.losses, *self.other_metrics)),
        ]
        if name not in known + others and not ("/" in name and evaluation.tasks):
            refuse([unknown(setting, name, known) + " evaluation.* adds more."])

    def unit(self, layout: Layout) -> str:
        """What a batch counts."""
        return "packed sequences" if self.config.data.pack and layout.kind != "pair" else "examples"

    @property
    def validation_sources(self) -> int:
        wanted = self.config.evaluation.sources
        return self.default_sources if wanted is None else wanted

    @property
    def validation_steps(self) -> int | None:
        steps = self.config.evaluation.steps or flatten(asdict(self.config)).get(self.steps_setting)
        assert isinstance(steps, int | None)
        return steps

    def heads(self, kind: Kind) -> list[str]:
        """The heads that it trains."""
        return ["length"] if kind == "pair" else []

    def check_start(self, corpora: Corpora, kind: Kind) -> dict[str, str]:
        """Refuse data or a model that it cannot start from. Returns what else must not change when a run resumes."""
        return {}

    def first_network(self) -> Network:
        """What a new run starts from."""
        return masked_lm(self.config.model)

    def fit_to_data(self, network: Network, examples: Store, resumed: bool) -> None:
        """Complete the network, once the training examples are known. A resumed run keeps the heads it began with."""
        kind, usual = network.layout.kind, list(network.heads) if resumed else self.usual_heads
        asked = {name: getattr(self.config.objective, name) for name in OPTIONAL_HEADS}
        if kind != "pair":
            refuse(f"objective.{name} needs rows with a source. Leave it out." for name in asked if asked[name])
        optional = [name for name, wanted in asked.items() if (name in usual if wanted is None else wanted)]
        set_heads(network, self.heads(kind) + optional * (kind == "pair"), examples, self.config)

    def splits(self, corpora: Corpora, layout: Layout) -> Splits:
        return tokenize(corpora, self.config, layout)

    def epoch_size(self, splits: Splits) -> int | None:
        """The items in an epoch; None for a stream."""
        return None if splits.streams else len(splits.train)

    def notes(self, splits: Splits) -> list[str]:
        """What a user should know about the training targets."""
        return []

    def forecast(self, splits: Splits, layout: Layout, device: torch.device, precision: str, devices: int) -> list[str]:
        """For a dry run: what comes before the first step, and how long it takes."""
        return []

    def targets(self, splits: Splits, layout: Layout, trainer: Trainer) -> Store:
        """The examples to train on. All ranks call this, and may share out its work."""
        return splits.train

    def steps(self, splits: Splits, targets: Store, used: int = 0, at: Sequence[Position] = ()) -> Iterator[Step]:
        """The optimiser steps that follow the first `used` items, after which streams stand `at` these positions."""
        data, seed = self.config.data, self.config.seed
        if splits.streams:
            items = from_streams(splits.streams, data.weights or [1], data.targets_per_source, used, at)
        elif data.weights and len(data.weights) > 1:
            items = from_parts(targets, data.weights, seed, data.targets_per_source, used)
        else:
            items = from_store(targets, splits.train.references, seed, data.targets_per_source, used)
        return steps_of(items, data.global_batch_size, self.needs_references)

    def collator(self, network: Network, micro_size: int) -> Collator:
        return Collator(network.layout, self.masking, self.config.seed, micro_size)

    @property
    def masking(self) -> Masking:
        return masking_for(self.config.objective.name, self.config.objective.min_rate)

    def module(self, network: Network) -> StageModule:
        return StageModule(network, self.config)
