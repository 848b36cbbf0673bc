"""A stage of training. This one is fine-tuning; the others override parts of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from lightning import Trainer
from more_itertools import batched

from pathmlm.data.cache.store import Store
from pathmlm.data.collate import Batch, Collator, Masker
from pathmlm.data.sampling.sampler import Item, Position, from_store, from_streams
from pathmlm.data.schema.columns import Columns
from pathmlm.errors import InputError, refuse, unknown
from pathmlm.evaluation.metrics import GENERATION_METRICS, own_metrics
from pathmlm.model.heads.base import Loss
from pathmlm.model.heads.registry import HEADS, head_class
from pathmlm.model.network import Network
from pathmlm.model.usage import Usage
from pathmlm.objectives.masked_lm import masked_lm_losses, pack_masked
from pathmlm.objectives.masking import masking_for, with_blanks
from pathmlm.randomness import seed_at
from pathmlm.training.config.train import CheckpointConfig, TrainConfig
from pathmlm.training.stages.new_sources import with_new_sources
from pathmlm.training.stages.slots import choose_codec, shortlist_of
from pathmlm.training.stages.splits import Corpora, Splits, tokenize
from pathmlm.training.stages.starting_model import (
    layout_kind,
    masked_lm,
    set_heads,
    set_target_layers,
    set_up_network,
    suits_half,
)

OPTIONAL_HEADS = ("length_regression", "crf", "recurrent")
"""Each has a setting of its name under `objective`."""


class Stage:
    """It brings its settings, its data and its losses, so that nothing else asks which stage a run is in.

    `open` looks at the files, `set_up` completes the network and tokenises, and then it can train.
    """

    corpora: Corpora
    network: Network
    splits: Splits
    decoder: Callable[[], AbstractContextManager[Network]]
    """Gives the present weights to decode with."""

    loss_names: tuple[str, ...] = ("masked_loss", "accuracy")
    """What its validation reports beside the heads' losses. The first decides the best checkpoint by default."""
    other_metrics: tuple[str, ...] = ("prefix_loss", "smoothing_loss")
    """What some of its runs log."""
    default_sources = 0
    """How many validation sources are decoded, unless evaluation.sources says."""
    usual_steps: int | None = None
    usual_paths: int | None = None
    """How many steps and paths its model decodes by default."""
    sets_slots = True
    """Whether the run decides what slots hold: added characters, spans, blanks and the shortlist."""
    halves_target_layers = False
    """Whether, by default, an untouched model's targets pass through half of its layers where the data suits that."""
    rolls_out = False
    """Whether its losses decode with the present weights."""
    writes = True
    """Whether the model learns to write, so that validation can show its texts."""

    def __init__(self, config: TrainConfig) -> None:
        self.config = config
        self.needs_references = self.keeps_reference = False
        """Whether its losses judge texts, and whether they run a frozen copy of the starting model."""
        self.data_notes: list[str] = []
        self.picks_sources = False
        """Whether it trains on the sources alone, with targets of its own making."""
        self.source_limit: int | None = None
        """How many of them, if not all."""

    def problems(self) -> Iterator[str]:
        """What is wrong with the settings for this stage."""
        config = self.config
        if config.evaluation.metrics and not self.validation_sources:
            yield "evaluation.metrics judge decoded texts. Set evaluation.sources."
        if config.data.weights and self.picks_sources:
            yield "data.weights mixes the data's own targets, and this stage trains on outputs. Leave it out."
        if config.objective.shortlist and config.data.streaming and not self.picks_sources:
            yield "objective.shortlist needs all targets, which data.streaming does not read. Leave it out."
        for name in ("path", "preference"):
            if name != config.stage and getattr(config, name) != getattr(TrainConfig(), name):
                yield f"the {name}.* settings apply only with `stage: {name}`. Set it, or leave them out."

    @property
    def best_metric(self) -> str:
        name = self.config.checkpoint.best.removeprefix("validation/")
        return self.loss_names[0] if name == CheckpointConfig.best else name

    def check_logged(self, setting: str, name: str) -> None:
        """Refuse a metric that pathmlm will not log, by its name under `validation/` or its whole one."""
        evaluation, heads = self.config.evaluation, map(head_class, [*HEADS, *self.config.objective.heads])
        decoded = [*GENERATION_METRICS, *own_metrics(evaluation.metrics, "evaluation.metrics")]
        others = [*self.other_metrics, *(loss for head in heads for loss in head.loss_names)]
        others += [f"train/{own}" for own in ("gradient_norm", *self.loss_names, *others)]
        known = [*self.loss_names, *(decoded if self.validation_sources else []), "train/loss"]
        if name not in known + others and not ("/" in name and evaluation.tasks):
            raise InputError(f"{unknown(setting, name, known)} evaluation.* adds more.")

    @property
    def validation_sources(self) -> int:
        wanted = self.config.evaluation.sources
        return self.default_sources if wanted is None else wanted

    @property
    def validation_steps(self) -> int | None:
        return self.config.evaluation.steps or self.usual_steps

    def open(self, corpora: Corpora) -> dict[str, str]:
        """Refuse data or a model that it cannot start from. Returns the hashes of the other models that it reads."""
        self.corpora, self.kind = corpora, layout_kind(corpora.kind, self.config)
        return {}

    def first_network(self) -> Network:
        """What a new run starts from."""
        return masked_lm(self.config.model)

    def set_up(self, load: Callable[[], Network], resumed: bool) -> None:
        """Load the network, tokenise the data, and give the network its layout and its heads."""
        torch.manual_seed(seed_at("heads", self.config.seed))
        self.network = load()
        was_on_pairs, was_trained = self.network.layout.kind == "pair", self.network.layout.trained
        set_up_network(self.network, self.config.model, self.kind, self.corpora, resumed, self.sets_slots)
        if self.sets_slots:
            spans = self.config.objective.spans
            self.data_notes = choose_codec(self.network, self.corpora, spans, resumed or was_on_pairs)
        self.splits = tokenize(self.corpora, self.config, self.network.layout, self.source_limit, self.needs_references)
        halves = self.halves_target_layers and not was_trained and suits_half(self.network, self.splits.train)
        set_target_layers(self.network, self.config.model, usually_half=halves)
        self.fit_to_data(resumed)
        columns = asdict(self.config.data.columns).items() - asdict(Columns()).items()
        name = self.config.model.name
        base = self.network.usage.base_model or (None if Path(name).exists() else name)
        self.network.usage = Usage(self.validation_steps, self.usual_paths, dict(sorted(columns)), base_model=base)

    def fit_to_data(self, resumed: bool) -> None:
        """Complete the network, once the training examples are known."""
        set_heads(self.network, self.heads(resumed), self.splits.train, self.config)
        if self.sets_slots and not resumed:
            wanted, usual = self.config.objective.blanks, "recurrent" in self.network.heads and not self.keeps_reference
            self.network.layout = replace(self.network.layout, blanks=usual if wanted is None else wanted)

    def add_sources(self, count: int, purpose: str) -> None:
        """Add new sources to those that it trains on. Another `purpose` gives others."""
        own = self.source_count
        self.splits = with_new_sources(self.splits, self.network.layout, count, self.source_limit, purpose)
        self.source_limit = None
        self.data_notes.append(f"Made {self.source_count - own} of the {count} new sources that were asked for.")

    def usual_heads(self) -> Sequence[str]:
        """Those of `OPTIONAL_HEADS` that a new run on pairs gets, unless the settings say."""
        return ()

    def heads(self, resumed: bool) -> list[str]:
        """The names of the network's heads. A resumed run keeps the optional ones that it began with."""
        objective, usual = self.config.objective, list(self.network.heads) if resumed else self.usual_heads()
        if self.kind != "pair":
            asked = [name for name in (*OPTIONAL_HEADS, "heads", "blanks", "shortlist") if getattr(objective, name)]
            refuse(f"objective.{name} needs rows with a source. Leave it out." for name in asked)
            return []
        wanted = {name: getattr(objective, name) for name in OPTIONAL_HEADS}
        optional = [name for name in wanted if (name in usual if wanted[name] is None else wanted[name])]
        return [
            "length",
            *["spans"] * self.network.layout.copies,
            *optional,
            *(name.replace(".", ":") for name in objective.heads),
        ]

    @property
    def unit(self) -> str:
        """What a batch counts."""
        return "packed sequences" if self.config.data.pack and self.kind != "pair" else "examples"

    @property
    def epoch_size(self) -> int | None:
        """The items in an epoch; None for a stream."""
        return None if self.splits.streams else len(self.splits.train)

    @property
    def source_count(self) -> int:
        """How many sources a stage that `picks_sources` trains on."""
        found = self.splits.train.source_count()
        return min(found, self.source_limit or found)

    def notes(self) -> list[str]:
        """What a user should know about the training targets."""
        return self.data_notes

    def forecast(self, device: torch.device, precision: str, devices: int) -> list[str]:
        """For a dry run: what comes before the first step, and how long it takes."""
        return []

    def targets(self, trainer: Trainer) -> Store:
        """The examples to train on. All ranks call this, and may share out its work."""
        return self.splits.train

    def set_shortlist(self, targets: Store) -> None:
        """Give the layout the shortlist of these training targets. Of a stream, too few are known."""
        if self.sets_slots:
            wanted = self.config.objective.shortlist if not self.splits.streams else False
            self.network.layout = replace(
                self.network.layout, shortlist=shortlist_of(self.network, targets, wanted) or ()
            )

    def steps(self, targets: Store, used: int = 0, at: Sequence[Position] = ()) -> Iterator[Sequence[Item]]:
        """The optimiser steps that follow the first `used` items, after which streams stand `at` these positions."""
        data, references = self.config.data, self.splits.train.references
        if self.splits.streams:
            items = from_streams(self.splits.streams, data.weights or [1], data.targets_per_source, used, at)
        else:
            items = from_store(targets, data.weights or [1], self.config.seed, data.targets_per_source, used)
            if self.needs_references and self.kind == "pair":
                items = (item._replace(references=references(item.examples[0].source)) for item in items)
        return batched(items, data.global_batch_size)

    def validation_items(self, store: Store) -> Iterator[Item]:
        """Their addresses hold no seed, so their masks are the same in every run."""
        return (Item([example], ("validation", index)) for index, example in enumerate(store.examples()))

    @property
    def masking(self) -> Masker:
        return masking_for(self.config.objective.name, self.config.objective.min_rate)

    def collator(self, micro_size: int) -> Collator:
        """How its examples are masked and packed."""
        layout = self.network.layout
        masking = partial(with_blanks, self.masking) if layout.blanks else self.masking
        return Collator(layout, masking, partial(pack_masked, layout), micro_size)

    def losses(self, batch: Batch) -> dict[str, Loss]:
        """Every rank must make the same passes with gradients here, and name the same losses."""
        return masked_lm_losses(self.network, batch.tensors, self.config.objective)
